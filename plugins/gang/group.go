package gang

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	schedulingv1alpha1 "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
)

const (
	byGroup = "bulkhead/pod-group"

	defaultTimeout = time.Minute
	// maxTimeout bounds how long one group can keep nodes from others.
	maxTimeout = 10 * time.Minute
	// remembered saves a read for each pod of a group.
	remembered  = 5 * time.Second
	readTimeout = 5 * time.Second
)

// group is what the plugin needs of a PodGroup. It never changes.
type group struct {
	key       string
	minMember int
	timeout   time.Duration
	priority  int32
	created   time.Time
}

// Clone implements fwk.StateData.
func (g *group) Clone() fwk.StateData { return g }

func readGroup(state fwk.CycleState) *group {
	data, _ := state.Read(stateKey)
	g, _ := data.(*group)
	return g
}

func (g *group) outranks(other *group) bool {
	return g.key != other.key && cmp.Or(cmp.Compare(other.priority, g.priority), g.created.Compare(other.created), cmp.Compare(g.key, other.key)) < 0
}

// groupOf returns nil for a pod that names no PodGroup, or without the CRD. It reads on demand, because an informer needs the CRD to exist.
func (pl *Plugin) groupOf(ctx context.Context, pod *corev1.Pod) (*group, error) {
	name := pod.Labels[schedulingv1alpha1.PodGroupLabel]
	if name == "" {
		return nil, nil
	}
	key := pod.Namespace + "/" + name
	if cached, ok := pl.groups.Get(key); ok {
		g, _ := cached.(*group)
		return g, nil
	}
	raw, err := pl.handle.ClientSet().Discovery().RESTClient().Get().AbsPath("/apis", schedulingv1alpha1.SchemeGroupVersion.String()).
		Namespace(pod.Namespace).Resource("podgroups").Name(name).SetHeader("Accept", runtime.ContentTypeJSON).Timeout(readTimeout).DoRaw(ctx)
	// With the CRD, the answer names the resource. The pod then waits: its PodGroup may be the next thing applied.
	if apierrors.IsNotFound(err) && !bytes.Contains(raw, []byte("podgroups")) {
		return nil, nil
	}
	var stored schedulingv1alpha1.PodGroup
	if err == nil {
		err = json.Unmarshal(raw, &stored)
	}
	if err != nil {
		return nil, fmt.Errorf("reading PodGroup %s: %w", key, err)
	}
	g := &group{key: key, minMember: int(stored.Spec.MinMember - stored.Status.Succeeded), timeout: defaultTimeout, priority: corehelpers.PodPriority(pod), created: stored.CreationTimestamp.Time}
	if seconds := stored.Spec.ScheduleTimeoutSeconds; seconds != nil && *seconds > 0 {
		g.timeout = min(time.Duration(*seconds)*time.Second, maxTimeout)
	}
	pl.groups.Set(key, g, remembered)
	return g, nil
}

func groupKeys(obj any) ([]string, error) {
	if pod, ok := obj.(*corev1.Pod); ok && pod.Labels[schedulingv1alpha1.PodGroupLabel] != "" {
		return []string{pod.Namespace + "/" + pod.Labels[schedulingv1alpha1.PodGroupLabel]}, nil
	}
	return nil, nil
}

func (pl *Plugin) members(key string) (pods []*corev1.Pod) {
	// ByIndex fails only on an index that does not exist.
	objs, _ := pl.pods.ByIndex(byGroup, key)
	for _, obj := range objs {
		if pod, ok := obj.(*corev1.Pod); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}
