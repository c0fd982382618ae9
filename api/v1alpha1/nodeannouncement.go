package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MaxAnnounced is the most labels that a node may announce.
const MaxAnnounced = 256

// NodeAnnouncement holds the labels that a node says it should have. It is named after the node.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=bulkhead
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Applied",type=integer,JSONPath=`.status.applied`
// +kubebuilder:printcolumn:name="Refused",type=integer,JSONPath=`.status.refused`
// +kubebuilder:printcolumn:name="Contradicted",type=integer,JSONPath=`.status.contradicted`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type NodeAnnouncement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec NodeAnnouncementSpec `json:"spec"`
	// +optional
	Status NodeAnnouncementStatus `json:"status,omitzero"`
}

// NodeAnnouncementList is a list of announcements.
//
// +kubebuilder:object:root=true
type NodeAnnouncementList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []NodeAnnouncement `json:"items"`
}

// NodeAnnouncementSpec is what the labeler writes.
type NodeAnnouncementSpec struct {
	// Labels are the node's labels.
	// +optional
	// +kubebuilder:validation:MaxProperties=256
	// +kubebuilder:validation:XValidation:rule="self.all(k, size(k) <= 317 && size(self[k]) <= 63)",message="a key has at most 317 characters, and a value 63"
	Labels map[string]string `json:"labels,omitempty"`

	// Sources say where the labels came from, so that one which fails after a restart withdraws nothing.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	Sources []LabelSource `json:"sources,omitempty"`
}

// LabelSource is one source's part in an announcement.
type LabelSource struct {
	// Name names the source.
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`

	// Keys are its labels' keys.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=317
	Keys []string `json:"keys,omitempty"`

	// Pending are the key prefixes under which it has more to come. The empty prefix is any key.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=317
	Pending []string `json:"pending,omitempty"`

	// Problems are the first things that it could not read.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=10
	// +kubebuilder:validation:items:MaxLength=512
	Problems []string `json:"problems,omitempty"`
}

// Verdict is what became of an announced label.
type Verdict string

const (
	// VerdictApplied means that the node has the label.
	VerdictApplied Verdict = "Applied"
	// VerdictContradicted means that another writer set another value, or removed the label.
	VerdictContradicted Verdict = "Contradicted"
	// VerdictNotPermitted means that no policy lets this node announce the label.
	VerdictNotPermitted Verdict = "NotPermitted"
	// VerdictProtected means that the key is on the controller's list of protected labels.
	VerdictProtected Verdict = "Protected"
	// VerdictReserved means that the key is Bulkhead's or Karpenter's, or is declared for isolation.
	VerdictReserved Verdict = "Reserved"
	// VerdictWouldDrift means that the label contradicts a requirement of the node's pool.
	VerdictWouldDrift Verdict = "WouldDrift"
	// VerdictInvalid means that it is no label.
	VerdictInvalid Verdict = "Invalid"
)

// NodeAnnouncementStatus is the controller's answer.
type NodeAnnouncementStatus struct {
	// ObservedGeneration is the generation that was judged.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Applied counts the labels that the node has.
	// +optional
	Applied int32 `json:"applied"`
	// Refused counts those that it may not have.
	// +optional
	Refused int32 `json:"refused"`
	// Contradicted counts those that another writer changed or removed.
	// +optional
	Contradicted int32 `json:"contradicted"`

	// Labels has the verdict on each.
	// +optional
	// +listType=atomic
	Labels []LabelVerdict `json:"labels,omitempty"`

	// Lesson is what this node teaches about others like it, if anything.
	// +optional
	Lesson *Lesson `json:"lesson,omitempty"`
}

// LabelVerdict is the verdict on one label.
type LabelVerdict struct {
	// Key is the label's key.
	Key string `json:"key"`
	// Verdict is Applied, Contradicted, NotPermitted, Protected, Reserved, WouldDrift or Invalid.
	Verdict Verdict `json:"verdict"`
	// Message explains any verdict but Applied.
	// +optional
	Message string `json:"message,omitempty"`
}

// Shape is a kind of node that Karpenter can launch.
type Shape struct {
	// NodeClass is the class, as group/kind/name.
	NodeClass string `json:"nodeClass"`
	// InstanceType is the node's instance type.
	InstanceType string `json:"instanceType"`
	// CapacityType is its capacity type, such as spot.
	CapacityType string `json:"capacityType"`
}

// Lesson says which labels a shape of node gets.
type Lesson struct {
	Shape `json:",inline"`
	// Labels are those that a rule with provision permits.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
}
