// Package pools derives Karpenter NodePools from the operator's, and retires them without deleting a node.
package pools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/forecast"
	"bulkhead.dev/bulkhead/internal/labelrules"
	"bulkhead.dev/bulkhead/internal/nodepool"
)

const (
	delay = 200 * time.Millisecond
	// poll is the pause between looks for what sends no event: Karpenter's arrival, and a pool becoming empty.
	poll = 5 * time.Second
)

// Reconciler looks after all derived pools. It reads no cache, so it never takes a late one for an empty cluster.
type Reconciler struct {
	View   *cluster.View
	Client client.Client
	Events events.EventRecorder
	Status *cluster.StatusWriter
	Clock  clock.PassiveClock
	// RetireAfter is how long a pool has a zero limit before it may be deleted. It must outlast a Karpenter round.
	RetireAfter time.Duration
	// MaxVariants caps the variants of each source, and Protected are the labels that none may have.
	MaxVariants int
	Protected   []string

	// watch starts once NodePools are served. Any sooner, it would hold up the controller.
	watch func() error
}

// Setup adds the controller to the manager.
func (r *Reconciler) Setup(mgr manager.Manager) error {
	c, err := cluster.Singleton(mgr, "pools").
		Watches(&v1alpha1.LabelPolicy{}, cluster.After(0), cluster.SpecChanges).
		Watches(&corev1.ConfigMap{}, cluster.After(0)).
		Build(r)
	pool := &metav1.PartialObjectMetadata{}
	pool.SetGroupVersionKind(nodepool.Kind)
	r.watch = sync.OnceValue(func() error { return c.Watch(source.Kind[client.Object](mgr.GetCache(), pool, cluster.After(delay))) })
	return errors.Join(err, metrics.Registry.Register(variantsGauge))
}

// snapshot is what one pass reads.
type snapshot struct {
	pools map[string]*nodepool.Pool
	// served is false if the cluster has no NodePool CRD.
	served    bool
	policy    *cluster.Policy
	labels    labelrules.Rules
	catalogue forecast.Catalogue
	// unreadable says why the catalogue is unknown.
	unreadable error
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	s, err := r.read(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	families := s.families()
	for _, f := range families {
		r.tend(ctx, s, f)
	}
	if slices.ContainsFunc(families, func(f *family) bool { return raced(f.err) }) {
		return reconcile.Result{RequeueAfter: delay}, nil
	}
	switch err := errors.Join(r.reportTwins(ctx, s, families), r.reportVariants(ctx, s, families)); {
	case raced(err):
		return reconcile.Result{RequeueAfter: delay}, nil
	case err == nil && (!s.served || slices.ContainsFunc(families, (*family).unsettled)):
		return reconcile.Result{RequeueAfter: poll}, nil
	default:
		return reconcile.Result{}, err
	}
}

func raced(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

func (r *Reconciler) read(ctx context.Context) (*snapshot, error) {
	s, live := &snapshot{pools: map[string]*nodepool.Pool{}}, r.View.Live()
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(nodepool.Kind)
	err := live.List(ctx, list)
	if s.served = !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err); s.served {
		if err != nil {
			return nil, fmt.Errorf("listing NodePools: %w", err)
		}
		if err := r.watch(); err != nil {
			return nil, err
		}
	}
	for i := range list.Items {
		if s.pools[list.Items[i].GetName()], err = nodepool.Read(&list.Items[i]); err != nil {
			return nil, err
		}
	}
	if s.policy, err = live.Policy(ctx); err != nil {
		return nil, err
	}
	if s.labels, err = live.LabelRules(ctx, r.Protected); err != nil || len(s.labels.Policies) == 0 {
		return s, err
	}
	stored := &corev1.ConfigMap{}
	err = live.Get(ctx, cluster.CatalogueKey, stored)
	s.catalogue, s.unreadable = forecast.ReadCatalogue(stored.Data[forecast.CatalogueKey])
	return s, client.IgnoreNotFound(err)
}
