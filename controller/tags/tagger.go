// Package tags keeps cloud tags true to the pods that run on each instance.
package tags

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
)

const (
	// gather is the pause between passes. Nodes that change within one share their calls.
	gather = time.Second
	// A write is checked after settle, since the cloud may not show it at once.
	settle     = 2 * time.Second
	maxBackoff = time.Minute
	burst      = 5
)

// Tagger works through the nodes that are due in passes, on a goroutine of its own: a slow cloud delays nothing else.
type Tagger struct {
	View   *cluster.View
	Client client.Client
	Events events.EventRecorder
	Clock  clock.PassiveClock
	Cloud  Cloud
	// Rate is the most write calls per second, and Resync how often a settled instance is read again.
	Rate   float64
	Resync time.Duration
	DryRun bool

	limiter *rate.Limiter
	// nodes belongs to the goroutine of the passes.
	nodes map[string]*progress

	mu      sync.Mutex
	changed map[string]bool
}

// progress is what is remembered of a node. Losing it costs one read.
type progress struct {
	// settled describes the inputs for which the cloud was last seen to be right.
	settled string
	// due is when to read the cloud whatever the inputs, and notBefore when to read it at the earliest.
	due, notBefore time.Time
	failures       int
	failure        error
	problems       string
}

// Setup adds the tagger to the manager. It runs on the leader.
func (t *Tagger) Setup(mgr manager.Manager) error {
	t.limiter, t.nodes, t.changed = rate.NewLimiter(rate.Limit(t.Rate), burst), map[string]*progress{}, map[string]bool{}
	return errors.Join(registerMetrics(), mgr.Add(manager.RunnableFunc(t.run)),
		t.View.PerNode(mgr, "tags").Watches(&v1alpha1.TagPolicy{}, handler.EnqueueRequestsFromMapFunc(t.View.AllNodes), cluster.SpecChanges).Complete(t))
}

// Reconcile only marks the node for the next pass.
func (t *Tagger) Reconcile(_ context.Context, request reconcile.Request) (reconcile.Result, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed[request.Name] = true
	return reconcile.Result{}, nil
}

func (t *Tagger) run(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := t.pass(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot tag instances")
		}
	}, gather)
	return nil
}

// take returns the nodes that have changed or are due, unless they are backing off.
func (t *Tagger) take(now time.Time) (names []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, p := range t.nodes {
		if !now.Before(p.due) {
			t.changed[name] = true
		}
	}
	for name := range t.changed {
		if p := t.nodes[name]; p == nil || !now.Before(p.notBefore) {
			names = append(names, name)
			delete(t.changed, name)
		}
	}
	return names
}

func (p *progress) retryIn(now time.Time, pause time.Duration) {
	p.settled, p.due, p.notBefore = "", now.Add(pause), now.Add(pause)
}

func (p *progress) fail(now time.Time, err error) {
	p.retryIn(now, min(gather<<min(p.failures, 8), maxBackoff))
	p.failures, p.failure = p.failures+1, err
}
