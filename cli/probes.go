package cli

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/labelrules"
)

const (
	// clockSkew is how far this machine's clock may be ahead of the cluster's.
	clockSkew = 10 * time.Second
	seePods   = "kubectl get pods -n " + v1alpha1.Namespace
)

// Before 1.9, Karpenter refused Kubernetes' label domains, apart from three.
var (
	kubernetesDomain = regexp.MustCompile(`^([^/]*\.)?(kubernetes|k8s)\.io/`)
	alwaysAllowed    = regexp.MustCompile(`^[^/]*(kops\.k8s|node\.kubernetes|node-restriction\.kubernetes)\.io/`)
)

func checkLeaders(ctx context.Context, s *snapshot, d *diagnosis) error {
	if led, err := s.leased(ctx, v1alpha1.Namespace, "bulkhead-controller"); err != nil {
		return err
	} else if !led {
		d.add(true, "ControllerMissing", seePods, "No bulkhead-controller holds its lease.")
	}
	if !s.enforcing() || s.rules.Standing == nil {
		return nil
	}
	led, err := s.leased(ctx, v1alpha1.Namespace, "bulkhead-scheduler")
	if err == nil && !led && s.client.Get(ctx, client.ObjectKey{Name: "bulkhead-scheduler-in-place"}, &rbacv1.ClusterRoleBinding{}) == nil {
		led, err = s.leased(ctx, metav1.NamespaceSystem, "kube-scheduler")
	}
	if err == nil && !led {
		d.add(true, "SchedulerMissing", seePods, "The IsolationPolicy has standing nodes, but no bulkhead-scheduler holds its lease, so tenant pods wait.")
	}
	return err
}

func (s *snapshot) leased(ctx context.Context, namespace, name string) (bool, error) {
	lease := &coordinationv1.Lease{}
	err := s.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, lease)
	spec := lease.Spec
	return spec.HolderIdentity != nil && *spec.HolderIdentity != "" && spec.RenewTime != nil && spec.LeaseDurationSeconds != nil &&
		time.Since(spec.RenewTime.Time) < time.Duration(*spec.LeaseDurationSeconds)*time.Second+clockSkew, client.IgnoreNotFound(err)
}

// checkWebhooks sends a pod that admission must object to. Only that shows that the API server can reach it.
func (a *app) checkWebhooks(ctx context.Context, s *snapshot, d *diagnosis) error {
	if s.policy == nil {
		return nil
	}
	if c := meta.FindStatusCondition(s.policy.Status.Conditions, v1alpha1.ConditionAdmissionReady); c != nil && c.Reason == v1alpha1.ReasonDisabled {
		d.add(false, "WebhooksOff", "", "The webhooks are switched off, so nothing holds other schedulers to the policy.")
		return nil
	}
	configuration := &registration.MutatingWebhookConfiguration{}
	if err := s.client.Get(ctx, client.ObjectKey{Name: v1alpha1.MutatingWebhooks}, configuration); client.IgnoreNotFound(err) != nil {
		return err
	} else if len(configuration.Webhooks) == 0 {
		d.add(true, "WebhooksUnreachable", seePods, "No webhook is registered.")
		return nil
	}
	governed, err := metav1.LabelSelectorAsSelector(configuration.Webhooks[0].NamespaceSelector)
	if err != nil {
		return err
	}
	namespace, _ := a.namespace()
	if i := slices.IndexFunc(s.namespaces.Items, func(ns corev1.Namespace) bool { return governed.Matches(labels.Set(ns.Labels)) }); i >= 0 && !governed.Matches(labels.Set(s.namespace(namespace).Labels)) {
		namespace = s.namespaces.Items[i].Name
	}
	err = s.client.Create(ctx, probePod(namespace), client.DryRunAll)
	switch answer := fmt.Sprint(err, a.warnings); {
	case strings.Contains(answer, "bulkhead.dev\" denied") || strings.Contains(answer, "would refuse"):
	case err == nil || (strings.Contains(answer, "failed calling webhook") && strings.Contains(answer, "bulkhead.dev")):
		d.add(true, "WebhooksUnreachable", seePods+", and let the API server reach the controller's webhook port.", "The API server gets no answer from the webhooks: %s", strings.Trim(answer, "[] "))
	default:
		d.add(false, "WebhooksUntested", "Name another namespace with -n.", "A dry run of a pod in namespace %s failed before it reached the webhooks: %v", namespace, err)
	}
	return nil
}

func probePod(namespace string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "bulkhead-doctor-"},
		Spec:       corev1.PodSpec{NodeSelector: map[string]string{v1alpha1.TenancyLabel: "probe"}, Containers: []corev1.Container{{Name: "probe", Image: "probe"}}},
	}
}

// checkKarpenter reads Karpenter's age from its CRD, since nothing else says it in every installation.
func checkKarpenter(ctx context.Context, s *snapshot, d *diagnosis) error {
	varying := labelrules.Rules{Policies: slices.DeleteFunc(slices.Clone(s.labelPolicies.Items), func(p v1alpha1.LabelPolicy) bool { return len(p.Spec.NodePools) == 0 })}
	needing := slices.DeleteFunc(varying.Keys(true), func(key string) bool { return !kubernetesDomain.MatchString(key) || alwaysAllowed.MatchString(key) })
	if !s.karpenter || len(needing) == 0 {
		return nil
	}
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := s.client.Get(ctx, client.ObjectKey{Name: "nodepools.karpenter.sh"}, crd); err != nil {
		return err
	}
	for _, version := range crd.Spec.Versions {
		if version.Name != "v1" || version.Schema == nil {
			continue
		}
		rules := version.Schema.OpenAPIV3Schema.Properties["spec"].Properties["template"].Properties["metadata"].Properties["labels"].XValidations
		if slices.ContainsFunc(rules, func(r apiextensionsv1.ValidationRule) bool {
			return strings.Contains(r.Message, `domain "kubernetes.io" is restricted`)
		}) {
			d.add(true, "KarpenterTooOld", "Upgrade Karpenter and its CRDs to 1.9 or later, or drop provision from those keys.", "This Karpenter cannot launch nodes by %s.", some(needing))
		}
	}
	return nil
}
