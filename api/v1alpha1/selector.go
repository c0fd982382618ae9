package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// LabelKey is a valid label key.
//
// +kubebuilder:validation:MaxLength=317
// +kubebuilder:validation:XValidation:rule="!format.qualifiedName().validate(self).hasValue()",message="must be a label key, such as company.com/team"
type LabelKey string

// LabelValue is a valid label value. It may be empty.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$`
type LabelValue string

// LabelSelector is an ordinary label selector, with the bounds that let the API server validate it.
// An empty one selects everything.
//
// +structType=atomic
type LabelSelector struct {
	// MatchLabels must all be present, with these values.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(k, !format.qualifiedName().validate(k).hasValue())",message="each key must be a label key, such as company.com/team"
	MatchLabels map[string]LabelValue `json:"matchLabels,omitempty"`

	// MatchExpressions must all hold.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	MatchExpressions []LabelRequirement `json:"matchExpressions,omitempty"`
}

// LabelRequirement is one condition on a label.
//
// +kubebuilder:validation:XValidation:rule="(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",message="In and NotIn need values; Exists and DoesNotExist take none"
type LabelRequirement struct {
	// Key names the label.
	Key LabelKey `json:"key"`

	// Operator relates the label to the values.
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist
	Operator metav1.LabelSelectorOperator `json:"operator"`

	// Values go with In and NotIn.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=512
	Values []LabelValue `json:"values,omitempty"`
}

// Selects reports whether the labels match. A nil selector matches all, and an invalid one none.
func (s *LabelSelector) Selects(set map[string]string) bool {
	selector, err := metav1.LabelSelectorAsSelector(s.Standard())
	return err == nil && selector.Matches(labels.Set(set))
}

// Standard returns the selector as Kubernetes' own type. A nil selector becomes an empty one.
func (s *LabelSelector) Standard() *metav1.LabelSelector {
	out := &metav1.LabelSelector{}
	if s == nil {
		return out
	}
	for key, value := range s.MatchLabels {
		metav1.AddLabelToSelector(out, key, string(value))
	}
	for _, r := range s.MatchExpressions {
		requirement := metav1.LabelSelectorRequirement{Key: string(r.Key), Operator: r.Operator}
		for _, value := range r.Values {
			requirement.Values = append(requirement.Values, string(value))
		}
		out.MatchExpressions = append(out.MatchExpressions, requirement)
	}
	return out
}
