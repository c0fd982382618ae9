package tags

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tagrules"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

const recorders = 8

// job is one node's part in a pass.
type job struct {
	*progress
	node     *corev1.Node
	instance string
	policies tagrules.Policies
	record   tagrules.Record
	wished   []tagrules.Tag
	left     []string
	inputs   string

	plan tagrules.Plan
	err  error
}

func (t *Tagger) pass(ctx context.Context) error {
	var policies v1alpha1.TagPolicyList
	if err := t.View.List(ctx, &policies); err != nil {
		return err
	}
	var jobs []*job
	for _, name := range t.take(t.Clock.Now()) {
		if t.nodes[name] == nil {
			t.nodes[name] = &progress{}
		}
		switch j, err := t.prepare(ctx, name, policies.Items); {
		case err != nil:
			t.nodes[name].fail(t.Clock.Now(), err)
		case j == nil:
			delete(t.nodes, name)
		case j.inputs != j.settled || !t.Clock.Now().Before(j.due):
			jobs = append(jobs, j)
		}
	}
	if len(jobs) > 0 {
		t.plan(ctx, jobs)
		if !t.DryRun {
			workqueue.ParallelizeUntil(ctx, recorders, len(jobs), func(i int) { t.storeRecord(ctx, jobs[i]) })
			t.write(ctx, jobs)
		}
		for _, j := range jobs {
			t.conclude(ctx, j)
		}
	}
	return t.publish(ctx, policies.Items)
}

// prepare returns nil for a node that needs no call to the cloud.
func (t *Tagger) prepare(ctx context.Context, name string, all []v1alpha1.TagPolicy) (*job, error) {
	j := &job{progress: t.nodes[name], node: &corev1.Node{}}
	if err := t.View.Get(ctx, client.ObjectKey{Name: name}, j.node); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	var ok bool
	var err error
	j.policies = tagrules.Select(all, j.node)
	stored := j.node.Annotations[v1alpha1.TagsAnnotation]
	if j.instance, ok = t.Cloud.Instance(j.node.Spec.ProviderID); !ok || (len(j.policies) == 0 && stored == "") {
		return nil, nil
	}
	if j.record, err = tagrules.ReadRecord(j.node); err != nil {
		return nil, err
	}
	isolation, err := t.View.Policy(ctx)
	if err != nil {
		return nil, err
	}
	pods, err := t.View.Residents(ctx, isolation.Declared, j.node)
	if err != nil {
		return nil, err
	}
	j.wished, j.left = j.policies.Wish(slices.DeleteFunc(pods, func(p tenancy.Pod) bool {
		return p.Role != tenancy.Workload && isolation.Declared.AgentNamespace(p.Namespace)
	}))
	if len(j.wished)+len(j.left) == 0 && stored == "" {
		return nil, nil
	}
	j.inputs = fmt.Sprintf("%s %q %q %s", j.instance, j.wished, j.left, stored)
	for _, policy := range j.policies {
		j.inputs += fmt.Sprint(policy.UID, policy.Generation)
	}
	return j, nil
}

// plan reads the cloud afresh, so that a tag which someone has just set is seen to be theirs.
func (t *Tagger) plan(ctx context.Context, jobs []*job) {
	instances := make([]string, len(jobs))
	for i, j := range jobs {
		instances[i] = j.instance
	}
	described, err := t.Cloud.Describe(ctx, instances)
	count("describe", err)
	for _, j := range jobs {
		resources, known := described[j.instance]
		if j.err = err; err == nil && !known {
			j.err = fmt.Errorf("the cloud does not know instance %s, or not yet", j.instance)
		} else if err == nil {
			j.plan = j.policies.Plan(j.wished, j.record, resources, t.Clock.Now())
		}
	}
}

// storeRecord fails if the node has changed: a plan from an outdated record would take our tags for another's.
func (t *Tagger) storeRecord(ctx context.Context, j *job) {
	text := j.plan.Record.Text()
	if j.err != nil || text == j.node.Annotations[v1alpha1.TagsAnnotation] {
		return
	}
	node := j.node.DeepCopy()
	if metav1.SetMetaDataAnnotation(&node.ObjectMeta, v1alpha1.TagsAnnotation, text); text == "" {
		delete(node.Annotations, v1alpha1.TagsAnnotation)
	}
	j.err = t.Client.Patch(ctx, node, client.MergeFromWithOptions(j.node, client.MergeFromWithOptimisticLock{}))
}

func (t *Tagger) conclude(ctx context.Context, j *job) {
	now := t.Clock.Now()
	switch {
	case errors.Is(j.err, context.Canceled):
	case apierrors.IsConflict(j.err) || apierrors.IsNotFound(j.err):
		j.retryIn(now, 0)
	case j.err != nil:
		t.reportFailure(ctx, j)
		j.fail(now, j.err)
	case len(j.plan.Changes) > 0 && !t.DryRun:
		j.failures, j.failure = 0, nil
		j.retryIn(now, settle)
	default:
		for _, change := range j.plan.Changes {
			log.FromContext(ctx).Info("Would change tags", "node", j.node.Name, "resource", change.Resource, "set", change.Set, "remove", change.Remove)
		}
		j.failures, j.failure, j.settled, j.due = 0, nil, j.inputs, now.Add(t.Resync)
		if !j.plan.Due.IsZero() && j.plan.Due.Before(j.due) {
			j.due = j.plan.Due
		}
		t.reportProblems(j)
	}
}
