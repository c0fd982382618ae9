package admission

import (
	"context"
	"errors"
	"fmt"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/certs"
	"bulkhead.dev/bulkhead/controller/cluster"
)

// Registrar fills the two webhook configurations. It never creates them: whoever installed them can remove them.
type Registrar struct {
	View   *cluster.View
	Client client.Client
	Status *cluster.StatusWriter
	// Port is the webhook Service's port.
	Port int32
	Gate GateMode
	// Disabled keeps the configurations empty.
	Disabled bool
}

// Setup adds the controller to the manager.
func (r *Registrar) Setup(mgr manager.Manager) error {
	now := cluster.After(0)
	return cluster.Singleton(mgr, "webhooks").
		Watches(&registration.MutatingWebhookConfiguration{}, now).
		Watches(&registration.ValidatingWebhookConfiguration{}, now).
		Watches(&corev1.Secret{}, now).
		Watches(&v1alpha1.LabelPolicy{}, now, cluster.SpecChanges).
		Watches(&corev1.Namespace{}, now, cluster.LabelChanges).
		Complete(r)
}

// Reconcile implements reconcile.Reconciler.
func (r *Registrar) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	policy, err := r.View.Policy(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	authority, err := certs.Authority(ctx, r.View)
	if err != nil {
		return reconcile.Result{}, err
	}
	var mutating, validating []hook
	ready := cluster.Condition(v1alpha1.ConditionAdmissionReady, true, v1alpha1.ReasonReady, fmt.Sprintf("The webhooks follow this spec, and the gate is %s.", r.Gate))
	switch {
	case r.Disabled:
		ready = cluster.Condition(ready.Type, false, v1alpha1.ReasonDisabled, "The webhooks are switched off.")
	case len(authority) == 0:
		// The webhooks stay as they are: a lost Secret must not open those that fail closed.
		return reconcile.Result{}, r.Status.Write(ctx, policy, nil,
			cluster.Condition(ready.Type, false, "NoCertificate", fmt.Sprintf("The Secret %s has no certificate yet.", certs.SecretKey)))
	default:
		if mutating, validating, err = r.hooks(ctx, policy); err != nil {
			return reconcile.Result{}, err
		}
	}

	switch err = r.register(ctx, mutating, validating, authority); {
	case apierrors.IsConflict(err):
		// The newer version is on its way to the cache, and brings another pass.
		return reconcile.Result{}, nil
	case apierrors.IsNotFound(err):
		if !r.Disabled {
			ready = cluster.Condition(ready.Type, false, "ConfigurationMissing", fmt.Sprintf("Install Bulkhead's manifests again: %v.", err))
		}
		err = nil
	case err != nil:
		ready = cluster.Condition(ready.Type, false, v1alpha1.ReasonWriteFailed, fmt.Sprintf("%.2000s", err.Error()))
	}
	return reconcile.Result{}, errors.Join(err, r.Status.Write(ctx, policy, nil, ready))
}

func (r *Registrar) hooks(ctx context.Context, policy *cluster.Policy) (mutating, validating []hook, err error) {
	if policy.Object != nil {
		exempt, err := r.exempt(ctx, policy)
		if err != nil {
			return nil, nil, err
		}
		mutating, validating = plan(policy.Object, exempt, r.Gate)
	}
	labels, err := r.View.LabelRules(ctx, nil)
	if keys := labels.Keys(true); len(keys) > 0 {
		mutating = append(mutating, exclusionHook(keys))
	}
	return mutating, validating, err
}

// exempt resolves the agents' selector to names, because a webhook's selector cannot negate another.
func (r *Registrar) exempt(ctx context.Context, policy *cluster.Policy) ([]string, error) {
	var namespaces corev1.NamespaceList
	if err := r.View.List(ctx, &namespaces); err != nil {
		return nil, err
	}
	names := sets.New(r.View.AlwaysExempt()...)
	for i := range namespaces.Items {
		if policy.Exempt(&namespaces.Items[i]) {
			names.Insert(namespaces.Items[i].Name)
		}
	}
	return sets.List(names), nil
}

// register writes the mutating webhooks first, since validation expects their work.
func (r *Registrar) register(ctx context.Context, mutating, validating []hook, authority []byte) error {
	m, v := &registration.MutatingWebhookConfiguration{}, &registration.ValidatingWebhookConfiguration{}
	if err := fill(ctx, r, v1alpha1.MutatingWebhooks, m, &m.Webhooks, mutating, hook.mutating, authority); err != nil {
		return err
	}
	return fill(ctx, r, v1alpha1.ValidatingWebhooks, v, &v.Webhooks, validating, hook.validating, authority)
}

func fill[W any](ctx context.Context, r *Registrar, name string, configuration client.Object, stored *[]W, hooks []hook, render func(hook, int32, []byte) W, authority []byte) error {
	if err := r.View.Get(ctx, client.ObjectKey{Name: name}, configuration); err != nil {
		return err
	}
	var wanted []W
	for _, h := range hooks {
		wanted = append(wanted, render(h, r.Port, authority))
	}
	if equality.Semantic.DeepEqual(*stored, wanted) {
		return nil
	}
	*stored = wanted
	return r.Client.Update(ctx, configuration)
}
