package tenancy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

const (
	defaultReleaseAfter = 5 * time.Minute
	// minIdle lets a binding that is already on its way arrive, whatever releaseAfter says.
	minIdle = time.Second
)

// Rules is a compiled IsolationPolicy. The zero value declares no key, as if there were no policy.
type Rules struct {
	// Standing is nil if no node may be claimed.
	Standing *Standing
	// Revision identifies the policy's spec.
	Revision string

	exact    map[string]*rule
	prefixes []*rule // longest first
	injected []*rule
	agents   labels.Selector
	twins    sets.Set[string]

	listedTwins []string
}

// Standing is the compiled form of v1alpha1.Standing.
type Standing struct {
	Selector                     labels.Selector
	ReleaseAfter                 time.Duration
	NeverRelease                 bool
	Spare                        int
	MaxNodes, MaxNodesPerTenancy *int32
}

type rule struct {
	key            string // without its * if it is a prefix
	values         sets.Set[string]
	except         sets.Set[string]
	namespaceLabel string
	namespaces     labels.Selector
}

// Compile reads a policy's rules, whatever its mode.
func Compile(policy *v1alpha1.IsolationPolicy) (*Rules, error) {
	r := &Rules{
		Revision: Revision(policy),
		exact:    map[string]*rule{},
		twins:    sets.New[string](),
	}
	for _, t := range policy.Spec.Taints {
		if err := r.declare(t); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(r.prefixes, func(a, b *rule) int { return cmp.Compare(len(b.key), len(a.key)) })

	for _, pool := range policy.Spec.NodePools {
		r.twins.Insert(pool.Name + v1alpha1.TwinSuffix)
	}
	for _, pool := range policy.Status.NodePools {
		if pool.Reason == v1alpha1.ReasonNameTaken {
			r.twins.Delete(pool.Name + v1alpha1.TwinSuffix)
		}
	}
	r.listedTwins = sets.List(r.twins)
	for _, pool := range policy.Status.NodePools {
		r.twins.Insert(pool.VariantTwins...)
	}
	var err error
	if selector := policy.Spec.Agents.NamespaceSelector; selector != nil {
		if r.agents, err = metav1.LabelSelectorAsSelector(selector.Standard()); err != nil {
			return nil, fmt.Errorf("agents.namespaceSelector: %w", err)
		}
	}
	if policy.Spec.Standing != nil {
		if r.Standing, err = compileStanding(policy.Spec.Standing); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Enforced returns the rules that are in force: none if the policy is nil or in Audit mode.
func Enforced(policy *v1alpha1.IsolationPolicy) (*Rules, error) {
	if policy == nil || policy.Spec.Mode == v1alpha1.ModeAudit {
		return &Rules{}, nil
	}
	return Compile(policy)
}

// Revision identifies a policy's spec.
func Revision(policy *v1alpha1.IsolationPolicy) string {
	return fmt.Sprintf("%s/%d", policy.UID, policy.Generation)
}

func (r *Rules) declare(t v1alpha1.TaintRule) error {
	namespaces, err := metav1.LabelSelectorAsSelector(t.NamespaceSelector.Standard())
	if err != nil {
		return fmt.Errorf("namespaceSelector of %s: %w", t.Key, err)
	}
	key, prefix := strings.CutSuffix(t.Key, v1alpha1.AnyValue)
	compiled := &rule{
		key:            key,
		values:         sets.New(ListedValues(t)...),
		except:         sets.New(t.ExceptValues...),
		namespaceLabel: string(t.NamespaceLabel),
		namespaces:     namespaces,
	}
	if prefix {
		r.prefixes = append(r.prefixes, compiled)
		return nil
	}
	r.exact[key] = compiled
	if compiled.namespaceLabel != "" {
		r.injected = append(r.injected, compiled)
	}
	return nil
}

// ListedValues returns the only values that a rule permits, or none if it permits any.
func ListedValues(t v1alpha1.TaintRule) []string {
	if t.Value != "" && t.Value != v1alpha1.AnyValue {
		return []string{t.Value}
	}
	return t.Values
}

func compileStanding(spec *v1alpha1.Standing) (*Standing, error) {
	selector, err := metav1.LabelSelectorAsSelector(spec.NodeSelector.Standard())
	if err != nil {
		return nil, fmt.Errorf("standing.nodeSelector: %w", err)
	}
	s := &Standing{
		Selector:           selector,
		ReleaseAfter:       defaultReleaseAfter,
		NeverRelease:       spec.ReleaseAfter == v1alpha1.ReleaseNever,
		Spare:              int(spec.Spare),
		MaxNodes:           spec.MaxNodes,
		MaxNodesPerTenancy: spec.MaxNodesPerTenancy,
	}
	if spec.ReleaseAfter != "" && !s.NeverRelease {
		if s.ReleaseAfter, err = time.ParseDuration(spec.ReleaseAfter); err != nil {
			return nil, fmt.Errorf("standing.releaseAfter: %w", err)
		}
	}
	return s, nil
}

// Room returns why a tenancy cannot claim one more node, given the claimed nodes of all tenancies and its own.
func (s *Standing) Room(all, own int) error {
	switch {
	case s.MaxNodesPerTenancy != nil && own >= int(*s.MaxNodesPerTenancy):
		return ErrTenancyCap
	case s.MaxNodes != nil && all >= int(*s.MaxNodes):
		return ErrClusterCap
	}
	return nil
}

// NominationGrace is how long a nominated pod delays a release: the scheduler's limit on binding volumes.
const NominationGrace = 10 * time.Minute

// ReleaseAt returns when a claim that has no pod is due for release, if it ever is.
func (r *Rules) ReleaseAt(record Record, orphanAfter time.Duration) (time.Time, bool) {
	switch {
	case !record.PendingSince.IsZero():
		return record.PendingSince.Add(orphanAfter), true
	case record.IdleSince.IsZero() || (r.Standing != nil && r.Standing.NeverRelease):
		return time.Time{}, false
	case r.Standing == nil:
		return record.IdleSince.Add(minIdle), true
	default:
		return record.IdleSince.Add(max(r.Standing.ReleaseAfter, minIdle)), true
	}
}

// Declares reports whether a rule covers the key.
func (r *Rules) Declares(key string) bool { return r.ruleFor(key) != nil }

// Keys returns the exact keys and the prefixes, without their *, each sorted.
func (r *Rules) Keys() (exact, prefixes []string) {
	for _, p := range r.prefixes {
		prefixes = append(prefixes, p.key)
	}
	slices.Sort(prefixes)
	return sets.List(sets.KeySet(r.exact)), prefixes
}

// Twins returns the sorted names of the twins of the listed pools and of their variants.
func (r *Rules) Twins() []string { return sets.List(r.twins) }

// ListedTwins leaves out the twins of variants, which come and go with no edit to the policy.
func (r *Rules) ListedTwins() []string { return slices.Clone(r.listedTwins) }

// AgentNamespace reports whether the namespace's DaemonSet and mirror pods are agents.
func (r *Rules) AgentNamespace(ns *corev1.Namespace) bool {
	if r.agents == nil {
		return ns.Name == metav1.NamespaceSystem || ns.Name == v1alpha1.Namespace
	}
	return r.agents.Matches(labels.Set(ns.Labels))
}

// TrustedNamespace reports whether the policy names the namespace as one that must never be blocked.
// An empty selector makes every DaemonSet an agent, but must not also switch admission off.
func (r *Rules) TrustedNamespace(ns *corev1.Namespace) bool {
	return r.AgentNamespace(ns) && (r.agents == nil || !r.agents.Empty())
}

// Permit returns an error unless the policy, as it is now, lets the namespace claim every pair.
func (r *Rules) Permit(t Tenancy, ns *corev1.Namespace) error {
	for _, p := range t.pairs {
		if !r.governs(p) {
			return fmt.Errorf("the isolation policy no longer covers %s: create the pod again", p)
		}
	}
	return r.entitle(t, ns)
}

// entitle is Permit for the pairs that the policy still governs.
func (r *Rules) entitle(t Tenancy, ns *corev1.Namespace) error {
	for _, p := range t.pairs {
		if r.governs(p) {
			if err := r.ruleFor(p.Key).permit(p, ns); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Rules) ruleFor(key string) *rule {
	if found := r.exact[key]; found != nil {
		return found
	}
	for _, p := range r.prefixes {
		if strings.HasPrefix(key, p.key) {
			return p
		}
	}
	return nil
}

func (r *Rules) governs(p Pair) bool {
	found := r.ruleFor(p.Key)
	return found != nil && !found.except.Has(p.Value)
}

// permit names no value but the pod's and its namespace's: the others are other tenants.
func (r *rule) permit(p Pair, ns *corev1.Namespace) error {
	if len(r.values) > 0 && !r.values.Has(p.Value) {
		return fmt.Errorf("toleration %s is not permitted: the isolation policy does not list that value", p)
	}
	if !r.namespaces.Matches(labels.Set(ns.Labels)) {
		return fmt.Errorf("toleration %s is not permitted in namespace %q: the isolation policy's namespaceSelector for that key does not select it", p, ns.Name)
	}
	return r.matchNamespaceLabel(p, ns)
}

func (r *rule) matchNamespaceLabel(p Pair, ns *corev1.Namespace) error {
	if r.namespaceLabel == "" {
		return nil
	}
	switch value, ok := ns.Labels[r.namespaceLabel]; {
	case !ok:
		return fmt.Errorf("toleration %s is not permitted in namespace %q: it has no label %s", p, ns.Name, r.namespaceLabel)
	case value != p.Value:
		return fmt.Errorf("toleration %s is not permitted in namespace %q: its label %s is %q", p, ns.Name, r.namespaceLabel, value)
	}
	return nil
}

// imposed returns the pair that every pod of the namespace gets under this rule.
func (r *rule) imposed(ns *corev1.Namespace) (Pair, bool) {
	p := Pair{r.key, ns.Labels[r.namespaceLabel]}
	return p, r.namespaceLabel != "" && p.Value != "" && !r.except.Has(p.Value) && r.permit(p, ns) == nil
}
