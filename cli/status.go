package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/component-helpers/resource"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

type statusReport struct {
	// Isolation is Enforce, Audit or Off.
	Isolation   string          `json:"isolation"`
	Tenancies   []*tenancyUsage `json:"tenancies"`
	VacantNodes []string        `json:"vacantNodes"`
	SpareNodes  []string        `json:"spareNodes"`
	Pools       []derivedPool   `json:"derivedPools"`
	Labels      []*labelVerdict `json:"labels"`
}

type tenancyUsage struct {
	ID string `json:"id"`
	// Tenancy is the pairs, or shared.
	Tenancy     string              `json:"tenancy"`
	Nodes       []string            `json:"nodes"`
	Pods        int                 `json:"pods"`
	WaitingPods int                 `json:"waitingPods"`
	Requested   corev1.ResourceList `json:"requested"`
	Allocatable corev1.ResourceList `json:"allocatable"`

	inNamespace bool
}

type derivedPool struct {
	Name   string     `json:"name"`
	Source string     `json:"source"`
	State  string     `json:"state"`
	Nodes  int        `json:"nodes"`
	Labels labels.Set `json:"labels,omitempty"`
}

type labelVerdict struct {
	v1alpha1.LabelVerdict
	Nodes []string `json:"nodes"`
}

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show tenancies, vacant nodes, derived pools and label verdicts",
		Long:  "Show tenancies, vacant nodes, derived pools and label verdicts.\n\nWith --namespace, only the tenancies that have a pod there. With -o wide, each node too.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			s, err := a.snapshot(command.Context())
			if err != nil {
				return err
			}
			report := s.status(*a.config.Namespace)
			return a.show(report, func(p *page) {
				if report.print(p); a.output == "wide" {
					s.printNodes(p)
				}
			})
		},
	}
}

func (s *snapshot) status(namespace string) statusReport {
	report := statusReport{Isolation: "Off", Tenancies: s.tenancies(namespace), VacantNodes: []string{}, SpareNodes: []string{}, Pools: s.derivedPools(), Labels: s.verdicts()}
	if s.policy != nil {
		report.Isolation = string(s.policy.Spec.Mode)
	}
	for _, n := range s.nodes {
		if s.vacant(n) {
			report.VacantNodes = append(report.VacantNodes, n.Object.Name)
		}
		if n.State == v1alpha1.NodeSpare {
			report.SpareNodes = append(report.SpareNodes, n.Object.Name)
		}
	}
	return report
}

func (s *snapshot) tenancies(namespace string) []*tenancyUsage {
	byID := map[string]*tenancyUsage{}
	get := func(id string, t tenancy.Tenancy) *tenancyUsage {
		if byID[id] == nil {
			byID[id] = &tenancyUsage{ID: id, Tenancy: cmp.Or(id, "shared"), Nodes: []string{}, Requested: corev1.ResourceList{}, Allocatable: corev1.ResourceList{}}
		}
		if t.ID() == id && id != "" {
			byID[id].Tenancy = t.Text()
		}
		return byID[id]
	}
	for _, n := range s.nodes {
		if !n.Closed && !s.vacant(n) {
			t, _ := s.rules.Tenancy(n)
			u := get(n.ID, t)
			u.Nodes, u.Allocatable = append(u.Nodes, n.Object.Name), quota.Add(u.Allocatable, n.Object.Status.Allocatable)
		}
	}
	for node, pods := range s.podsOn {
		for _, p := range pods {
			if p.Role != tenancy.Workload {
				continue
			}
			u := get(p.ID, p.Tenancy)
			if u.inNamespace = u.inNamespace || p.Object.Namespace == namespace; node == "" {
				u.WaitingPods++
			} else {
				u.Pods, u.Requested = u.Pods+1, quota.Add(u.Requested, resource.PodRequests(p.Object, resource.PodResourcesOptions{}))
			}
		}
	}
	maps.DeleteFunc(byID, func(_ string, u *tenancyUsage) bool { return namespace != "" && !u.inNamespace })
	return append([]*tenancyUsage{}, slices.SortedFunc(maps.Values(byID), func(a, b *tenancyUsage) int { return cmp.Compare(a.Tenancy, b.Tenancy) })...)
}

func (s *snapshot) derivedPools() []derivedPool {
	pools := []derivedPool{}
	for _, pool := range s.pools {
		source, derived := pool.Source()
		if !derived {
			continue
		}
		d := derivedPool{Name: pool.GetName(), Source: source, State: v1alpha1.ReasonReady, Nodes: s.claimsOf(pool.GetName())}
		if _, retiring := pool.RetiringSince(); retiring {
			d.State = v1alpha1.ReasonRetiring
		} else if pool.Tripped() != "" {
			d.State = v1alpha1.ReasonTripped
		}
		e, _ := pool.Expectation()
		for key, value := range e.Labels {
			d.Labels = labels.Merge(d.Labels, labels.Set{key: string(value)})
		}
		pools = append(pools, d)
	}
	return pools
}

func (s *snapshot) verdicts() []*labelVerdict {
	alike := map[v1alpha1.LabelVerdict]*labelVerdict{}
	for _, a := range s.announcements.Items {
		for _, v := range a.Status.Labels {
			if alike[v] == nil {
				alike[v] = &labelVerdict{LabelVerdict: v}
			}
			alike[v].Nodes = append(alike[v].Nodes, a.Name)
		}
	}
	return append([]*labelVerdict{}, slices.SortedFunc(maps.Values(alike), func(a, b *labelVerdict) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Verdict, b.Verdict), cmp.Compare(a.Message, b.Message))
	})...)
}

func (r statusReport) print(p *page) {
	p.line("Isolation: %s. Vacant nodes: %d, of which spare: %d.", r.Isolation, len(r.VacantNodes), len(r.SpareNodes))
	var tenancies, pools, verdicts [][]string
	for _, u := range r.Tenancies {
		tenancies = append(tenancies, []string{
			u.Tenancy, strconv.Itoa(len(u.Nodes)), strconv.Itoa(u.Pods), strconv.Itoa(u.WaitingPods), u.share(corev1.ResourceCPU), u.share(corev1.ResourceMemory),
		})
	}
	for _, d := range r.Pools {
		pools = append(pools, []string{d.Name, d.Source, d.State, strconv.Itoa(d.Nodes), d.Labels.String()})
	}
	for _, v := range r.Labels {
		verdicts = append(verdicts, []string{v.Key, string(v.Verdict), strconv.Itoa(len(v.Nodes)), v.Message})
	}
	p.table("TENANCY,NODES,PODS,WAITING,CPU REQUESTED,MEMORY REQUESTED", tenancies)
	p.table("DERIVED POOL,SOURCE,STATE,NODES,EXPECTED LABELS", pools)
	p.table("ANNOUNCED LABEL,VERDICT,NODES,WHY", verdicts)
}

// share is the part of its nodes that a tenancy's pods request.
func (u *tenancyUsage) share(name corev1.ResourceName) string {
	requested, allocatable := u.Requested[name], u.Allocatable[name]
	if allocatable.IsZero() {
		return ""
	}
	return fmt.Sprintf("%.0f%%", 100*requested.AsApproximateFloat64()/allocatable.AsApproximateFloat64())
}

func (s *snapshot) printNodes(p *page) {
	var rows [][]string
	for _, n := range s.nodes {
		var taints, pods []string
		for _, taint := range n.Object.Spec.Taints {
			taints = append(taints, strings.TrimSuffix(taint.ToString(), ":NoSchedule"))
		}
		for _, pod := range s.podsOn[n.Object.Name] {
			if pod.Role == tenancy.Workload {
				pods = append(pods, pod.Object.Name)
			}
		}
		state := string(n.State)
		if state == "" && s.vacant(n) {
			state = "vacant"
		}
		rows = append(rows, []string{n.Object.Name, cmp.Or(state, "shared"), strings.Join(taints, ","), some(pods)})
	}
	p.table("NODE,STATE,TAINTS,PODS", rows)
}
