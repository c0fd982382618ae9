// Package agents reports DaemonSets whose templates do not match where their pods may run, and can patch them.
package agents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/prometheus/client_golang/prometheus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/steer"
)

const delay = 500 * time.Millisecond

var reported = prometheus.NewGauge(prometheus.GaugeOpts{
	Name: "bulkhead_daemonsets_reported",
	Help: "DaemonSets whose templates do not match where their pods may run.",
})

// Reconciler reviews all DaemonSets.
type Reconciler struct {
	View   *cluster.View
	Client client.Client
	Events events.EventRecorder
	Status *cluster.StatusWriter
}

// Setup adds the controller to the manager.
func (r *Reconciler) Setup(mgr manager.Manager) error {
	return errors.Join(
		metrics.Registry.Register(reported),
		cluster.Singleton(mgr, "agents").
			Watches(&appsv1.DaemonSet{}, cluster.After(delay), cluster.SpecChanges).
			Watches(&corev1.Namespace{}, cluster.After(delay), cluster.LabelChanges).
			Complete(r),
	)
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	policy, err := r.View.Policy(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	var list appsv1.DaemonSetList
	if policy.Object != nil {
		if err := r.View.List(ctx, &list); err != nil {
			return reconcile.Result{}, err
		}
	}
	var reports []v1alpha1.DaemonSetReport
	var errs []error
	for i := range list.Items {
		report, err := r.review(ctx, policy, &list.Items[i])
		if report != nil {
			reports = append(reports, *report)
		}
		errs = append(errs, err)
	}
	slices.SortFunc(reports, func(a, b v1alpha1.DaemonSetReport) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	reported.Set(float64(len(reports)))

	ready := cluster.Condition(v1alpha1.ConditionDaemonSetsReady, true, v1alpha1.ReasonReady, "No DaemonSet needs a change.")
	if len(reports) > 0 {
		ready = cluster.Condition(v1alpha1.ConditionDaemonSetsReady, false, "ChangeNeeded",
			fmt.Sprintf("%d DaemonSet(s) need a change, among them %s/%s: see status.daemonSets.", len(reports), reports[0].Namespace, reports[0].Name))
	}
	return reconcile.Result{}, errors.Join(append(errs, r.Status.Write(ctx, policy, func(status *v1alpha1.IsolationPolicyStatus) {
		status.DaemonSets = reports[:min(len(reports), v1alpha1.MaxListed)]
	}, ready))...)
}

// review still reports a DaemonSet that it has just patched. The change brings another pass, which sees what is left.
func (r *Reconciler) review(ctx context.Context, policy *cluster.Policy, ds *appsv1.DaemonSet) (*v1alpha1.DaemonSetReport, error) {
	ns, err := r.View.Namespace(ctx, ds.Namespace)
	if err != nil || ds.DeletionTimestamp != nil {
		return nil, err
	}
	report, err := steer.ReviewDaemonSet(policy.Declared, ds, ns)
	if err != nil || report == nil || report.Patch == "" || !policy.Enforcing || !policy.Object.Spec.Agents.PatchDaemonSets {
		return report, err
	}
	// The patch replaces whole lists, so it must not apply to a template that has changed.
	patch, err := jsonpatch.MergeMergePatches([]byte(report.Patch), fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q}}`, ds.ResourceVersion))
	if err != nil {
		return report, err
	}
	patched := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: ds.Namespace, Name: ds.Name}}
	if err := r.Client.Patch(ctx, patched, client.RawPatch(types.MergePatchType, patch)); err != nil {
		if !apierrors.IsConflict(err) {
			report.Message += "; patching it failed: " + err.Error()
		}
		return report, client.IgnoreNotFound(err)
	}
	r.Events.Eventf(patched, nil, corev1.EventTypeNormal, "Patched", "Isolating", "Patched the template, as agents.patchDaemonSets asks: %.800s", report.Message)
	return report, nil
}
