package isolation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

const (
	byTenancy = "bulkhead/tenancy"
	byPlace   = "bulkhead/place"

	// untainted is the key of byTenancy for nodes that have an id, and have lost their taints.
	untainted = "/untainted"

	// The keys of byPlace, beside node names, which cannot contain a slash.
	placeWaiting   = "/waiting"
	placeNominated = "/nominated"
)

// cluster is what all profiles know and share.
type cluster struct {
	// handle is the first profile's. Its client, queue and snapshot are those of all.
	handle   fwk.Handle
	profiles sets.Set[string]
	ledger   ledger
	binder   kubernetes.Interface

	policies   cache.Store
	compiled   atomic.Pointer[compiledPolicy]
	nodes      cache.Indexer
	pods       cache.Indexer
	namespaces corelisters.NamespaceLister
	daemonSets appslisters.DaemonSetLister
}

type compiledPolicy struct {
	policy *v1alpha1.IsolationPolicy
	rules  *tenancy.Rules
}

// watch is called once per profile, before any informer starts.
func (c *cluster) watch(ctx context.Context, handle fwk.Handle) error {
	if c.handle != nil {
		c.profiles.Insert(handle.ProfileName())
		return nil
	}
	c.handle, c.profiles = handle, sets.New(handle.ProfileName())
	policies, err := policyInformer(handle)
	if err != nil {
		return err
	}
	if c.binder, err = newBinder(handle); err != nil {
		return fmt.Errorf("making the client for bindings: %w", err)
	}
	core := handle.SharedInformerFactory().Core().V1()
	daemonSets := handle.SharedInformerFactory().Apps().V1().DaemonSets()
	c.policies = policies.GetStore()
	c.nodes, c.pods = core.Nodes().Informer().GetIndexer(), core.Pods().Informer().GetIndexer()
	c.namespaces, c.daemonSets = core.Namespaces().Lister(), daemonSets.Lister()
	return errors.Join(
		core.Nodes().Informer().AddIndexers(cache.Indexers{byTenancy: tenancyKeys}),
		core.Pods().Informer().AddIndexers(cache.Indexers{byPlace: placeKeys}),
		publishGeneration(policies),
		c.wakeOn(ctx, policies, policyChanged),
		c.wakeOn(ctx, core.Namespaces().Informer(), namespaceRelabelled),
		c.wakeOn(ctx, daemonSets.Informer(), daemonSetAdded),
		c.wakeOn(ctx, core.Pods().Informer(), c.nominationDropped),
	)
}

// tenancyKeys files a node under its id or, until it has one, under the pairs that its taints spell.
func tenancyKeys(obj any) ([]string, error) {
	node, ok := obj.(*corev1.Node)
	if !ok {
		return nil, nil
	}
	if id, ok := node.Labels[v1alpha1.TenancyLabel]; ok {
		if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoSchedule }) {
			return []string{id, untainted}, nil
		}
		return []string{id}, nil
	}
	var keys []string
	for _, taint := range node.Spec.Taints {
		if p, ok := tenancy.TaintPair(node, taint); ok {
			keys = append(keys, p.String())
		}
	}
	return keys, nil
}

func placeKeys(obj any) ([]string, error) {
	switch pod, ok := obj.(*corev1.Pod); {
	case !ok:
		return nil, nil
	case pod.Spec.NodeName != "":
		return []string{pod.Spec.NodeName}, nil
	case pod.Status.NominatedNodeName != "":
		return []string{placeWaiting, placeNominated}, nil
	default:
		return []string{placeWaiting}, nil
	}
}

// rules reads the store on every call, so that a pod woken by a policy edit sees that edit.
func (c *cluster) rules() (*tenancy.Rules, error) {
	obj, _, err := c.policies.GetByKey(v1alpha1.IsolationPolicyName)
	if err != nil {
		return nil, err
	}
	policy, _ := obj.(*v1alpha1.IsolationPolicy)
	if last := c.compiled.Load(); last != nil && last.policy == policy {
		return last.rules, nil
	}
	rules, err := tenancy.Enforced(policy)
	if err != nil {
		return nil, fmt.Errorf("the isolation policy is invalid: %w", err)
	}
	c.compiled.Store(&compiledPolicy{policy, rules})
	return rules, nil
}

// namespace asks the API server for one that is too new for the cache: a guess could grant a claim.
func (c *cluster) namespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	if ns, err := c.namespaces.Get(name); err == nil {
		return ns, nil
	}
	return c.handle.ClientSet().CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
}

func (c *cluster) daemonSetUID(namespace, name string) types.UID {
	ds, err := c.daemonSets.DaemonSets(namespace).Get(name)
	if err != nil {
		return ""
	}
	return ds.UID
}

func (c *cluster) isDaemon(pod *corev1.Pod, node *corev1.Node) bool {
	return tenancy.IsDaemon(pod, node, c.daemonSetUID)
}

func (c *cluster) cachedNode(name string) *corev1.Node {
	obj, _, _ := c.nodes.GetByKey(name)
	node, _ := obj.(*corev1.Node)
	return node
}

// podsAt returns the pods that the API server has bound to a node, or those under one of the place keys.
func (c *cluster) podsAt(place string) []*corev1.Pod {
	// ByIndex fails only on an index that does not exist.
	objs, _ := c.pods.ByIndex(byPlace, place)
	pods := make([]*corev1.Pod, 0, len(objs))
	for _, obj := range objs {
		if pod, ok := obj.(*corev1.Pod); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}

// occupied reports whether a workload pod is bound to the node.
func (c *cluster) occupied(node *corev1.Node) bool {
	for _, pod := range c.podsAt(node.Name) {
		if !c.isDaemon(pod, node) {
			return true
		}
	}
	return false
}

// foreignNominations returns the nodes to which other schedulers are about to bind a workload pod.
func (c *cluster) foreignNominations() sets.Set[string] {
	nodes := sets.New[string]()
	for _, pod := range c.podsAt(placeNominated) {
		if !c.profiles.Has(pod.Spec.SchedulerName) && !c.isDaemon(pod, nil) {
			nodes.Insert(pod.Status.NominatedNodeName)
		}
	}
	return nodes
}
