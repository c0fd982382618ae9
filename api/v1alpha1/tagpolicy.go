package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TagPolicy says which cloud tags an instance gets from the pods that run on it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=bulkhead
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type TagPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec TagPolicySpec `json:"spec"`
	// +optional
	Status TagPolicyStatus `json:"status,omitzero"`
}

// TagPolicyList is a list of policies.
//
// +kubebuilder:object:root=true
type TagPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []TagPolicy `json:"items"`
}

// TagPolicySpec bounds the tags that pods may bring about.
//
// +kubebuilder:validation:XValidation:rule="(has(self.annotationKeys) && size(self.annotationKeys) > 0) || (has(self.tags) && size(self.tags) > 0)",message="give annotationKeys, tags or both"
type TagPolicySpec struct {
	// NodeSelector selects the nodes whose instances are tagged. Omitted, it selects all.
	// +optional
	NodeSelector *LabelSelector `json:"nodeSelector,omitempty"`

	// AnnotationKeys are the tags that a pod may set with the annotation tags.bulkhead.dev/<key>.
	// One that ends in * is a prefix.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?|([A-Za-z0-9][-A-Za-z0-9_.]*)?[*])$')",message="must be the name part of an annotation key, such as Application, or a prefix such as app-*"
	AnnotationKeys []string `json:"annotationKeys,omitempty"`

	// Tags take their values from what pods already have. Where not all fit, earlier ones win.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Tags []TagRule `json:"tags,omitempty"`

	// RemoveAfter is how long a tag outlasts the last pod that gave it.
	// +optional
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(h|m|s|ms))+$')",message="must be a duration such as 0s, 10m or 1h30m"
	RemoveAfter *metav1.Duration `json:"removeAfter,omitempty"`
}

// TagRule makes one tag.
type TagRule struct {
	// Key is the tag's key.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:XValidation:rule="self.matches('^[\\\\pL\\\\pN+=._:/@-]([\\\\pL\\\\pN +=._:/@-]*[\\\\pL\\\\pN+=._:/@-])?$')",message="must be letters, digits, inner spaces and + - = . _ : / @"
	Key string `json:"key"`

	// From is where its value comes from.
	From TagSource `json:"from"`
}

// TagSource names one thing that a pod has.
//
// +kubebuilder:validation:ExactlyOneOf=tenancyKey;podLabel;podAnnotation;namespaceLabel
type TagSource struct {
	// TenancyKey is a key of the pod's tenancy.
	// +optional
	TenancyKey LabelKey `json:"tenancyKey,omitempty"`
	// PodLabel is a label of the pod.
	// +optional
	PodLabel LabelKey `json:"podLabel,omitempty"`
	// PodAnnotation is an annotation of the pod.
	// +optional
	PodAnnotation LabelKey `json:"podAnnotation,omitempty"`
	// NamespaceLabel is a label of the pod's namespace.
	// +optional
	NamespaceLabel LabelKey `json:"namespaceLabel,omitempty"`
}

// The reasons of a TagPolicy's Ready condition, beside Ready.
const (
	// ReasonCloudError means that calls to the cloud fail for some of the policy's nodes.
	ReasonCloudError = "CloudError"
	// ReasonReservedKey means that the policy names a key which is never written.
	ReasonReservedKey = "ReservedKey"
	// ReasonDryRun means that the controller only logs what it would write.
	ReasonDryRun = "DryRun"
)

// TagPolicyStatus is what the controller last saw.
type TagPolicyStatus struct {
	// Conditions has Ready.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
