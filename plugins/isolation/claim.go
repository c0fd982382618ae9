package isolation

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// claimTimeout allows for a long queue in the client's rate limiter.
const claimTimeout = 2 * time.Minute

var errStranger = errors.New("another scheduler placed a pod there first")

// claim sees a holding through: write, settle, check, and back out if need be.
func (pl *Plugin) claim(ctx context.Context, h *holding, first *corev1.Pod) {
	defer close(h.done)
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()

	start := time.Now()
	result, err := pl.establish(ctx, h)
	claims.WithLabelValues(result).Inc()
	claimDuration.Observe(time.Since(start).Seconds())
	if err != nil {
		h.err = fmt.Errorf("claiming node %s: %w", h.node, err)
		pl.ledger.fail(h)
	} else if result == resultClaimed {
		pl.framework.EventRecorder().Eventf(first, nil, corev1.EventTypeNormal, "NodeClaimed", "Claiming",
			"Claimed node %s for tenancy %s", h.node, h.tenancy.ID())
	}
}

func (pl *Plugin) establish(ctx context.Context, h *holding) (result string, err error) {
	rules, err := pl.rules()
	if err != nil {
		return resultFailed, err
	}
	pending := false
	node, err := pl.patchNode(ctx, h.node, func(node *corev1.Node) (*corev1.Node, error) {
		draft, err := rules.Stake(node, h.tenancy, time.Now())
		if err != nil {
			return nil, err
		}
		pending = !draft.Record.PendingSince.IsZero()
		return draft.Node(), nil
	})
	if err != nil {
		return resultFailed, err
	}
	pl.ledger.written(h, node.ResourceVersion)
	if !pending {
		return resultRenewed, nil
	}

	// Another scheduler may have chosen the node just before it saw the taints.
	time.Sleep(pl.args.Settle.Duration)
	used, err := pl.inspect(ctx, rules, node)
	if err == nil {
		return resultClaimed, nil
	}
	if !errors.Is(err, errStranger) {
		return resultFailed, err
	}
	if !used {
		if err := pl.editClaim(ctx, h, (*tenancy.Draft).Release); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot back out of the claim, so the controller will release it", "node", h.node)
		}
	}
	return resultBackedOut, err
}

// inspect reads the node's pods consistently. It reports whether a pod of the tenancy is there.
func (pl *Plugin) inspect(ctx context.Context, rules *tenancy.Rules, node *corev1.Node) (used bool, err error) {
	pods, err := pl.framework.ClientSet().CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String(),
	})
	if err != nil {
		return false, err
	}
	stranger := pl.foreignNominations().Has(node.Name)
	for i := range pods.Items {
		pod := &pods.Items[i]
		if tenancy.Finished(pod) || pl.isDaemon(pod, node) {
			continue
		}
		ns, err := pl.namespace(ctx, pod.Namespace)
		if err != nil {
			return false, err
		}
		if rules.Fit(rules.Resident(pod, ns, false), rules.Node(node)) == nil {
			used = true
		} else {
			stranger = true
		}
	}
	if stranger {
		return used, errStranger
	}
	return used, nil
}

// editClaim changes the holding's claim if it is still pending.
func (pl *Plugin) editClaim(ctx context.Context, h *holding, edit func(*tenancy.Draft) *tenancy.Draft) error {
	_, err := pl.patchNode(ctx, h.node, func(node *corev1.Node) (*corev1.Node, error) {
		draft := tenancy.Edit(node)
		if node.Labels[v1alpha1.TenancyLabel] != h.tenancy.ID() || draft.Record.PendingSince.IsZero() {
			return node, nil
		}
		return edit(draft).Node(), nil
	})
	return err
}

// patchNode changes a node on the condition that it is still as change saw it.
func (pl *Plugin) patchNode(ctx context.Context, name string, change func(*corev1.Node) (*corev1.Node, error)) (*corev1.Node, error) {
	client := pl.framework.ClientSet().CoreV1().Nodes()
	var node *corev1.Node
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if node, err = client.Get(ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		changed, err := change(node)
		if err != nil {
			return err
		}
		patch, err := tenancy.Patch(node, changed)
		if err != nil || patch == nil {
			return err
		}
		node, err = client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
	return node, err
}
