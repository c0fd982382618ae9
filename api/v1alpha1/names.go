package v1alpha1

const (
	// Namespace is where Bulkhead runs.
	Namespace = "bulkhead-system"
	// SchedulerName is the scheduler profile that claims standing nodes.
	SchedulerName = "bulkhead"
	// IsolationPolicyName is the name of a cluster's one IsolationPolicy.
	IsolationPolicyName = "default"
	// MutatingWebhooks names a MutatingWebhookConfiguration. They run in order of name, and ours must see what others add.
	MutatingWebhooks = "zz-bulkhead"
	// ValidatingWebhooks names the ValidatingWebhookConfiguration.
	ValidatingWebhooks = "bulkhead"

	// TenancyLabel holds a node's tenancy id. A kubelet cannot set labels in this domain.
	TenancyLabel = "node-restriction.kubernetes.io/bulkhead-tenancy"
	// StateLabel holds a NodeState. It is a label so that a kubelet cannot change it.
	StateLabel = "node-restriction.kubernetes.io/bulkhead-state"
	// GuardTaint closes a node that has no tenancy's taints yet. Its effect is NoSchedule.
	GuardTaint = "bulkhead.dev/isolated"

	// RecordAnnotation lists, as JSON, what Bulkhead wrote on a node.
	RecordAnnotation = "bulkhead.dev/record"
	// TenancyAnnotation spells out the pairs behind a pod's tenancy id, as key=value,key=value.
	TenancyAnnotation = "bulkhead.dev/tenancy"

	// DerivedFromLabel marks a NodePool as Bulkhead's, and names its source.
	DerivedFromLabel = "bulkhead.dev/derived-from"
	// RetiringAnnotation holds the time at which a derived pool's limit was set to zero.
	RetiringAnnotation = "bulkhead.dev/retiring-since"
	// TwinSuffix ends the name of a NodePool's twin.
	TwinSuffix = "-isolated"
)

// NodeState says why Bulkhead wrote to a node.
type NodeState string

const (
	// NodeClaimed is a standing node that the scheduler gave to a tenancy.
	NodeClaimed NodeState = "claimed"
	// NodeSpare is a vacant node that is closed to shared pods.
	NodeSpare NodeState = "spare"
	// NodeAdopted is a node that someone else tainted on declared keys.
	NodeAdopted NodeState = "adopted"
	// NodeProvisioned is a node that Karpenter launched from a twin.
	NodeProvisioned NodeState = "provisioned"
)
