package controller

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"bulkhead.dev/bulkhead/controller/admission"
	"bulkhead.dev/bulkhead/internal/labelrules"
)

// Options are the controller's flags.
type Options struct {
	Kubeconfig                                   string
	MetricsAddress, ProbeAddress, WebhookAddress string
	WebhookServicePort                           int32
	CertDir                                      string
	LeaderElect                                  bool
	LeaseDuration                                time.Duration

	Admission                bool
	Gate                     string
	ExemptNamespaces         []string
	OrphanAfter, RetireAfter time.Duration

	ProtectedLabels  []string
	ReadinessTimeout time.Duration
	MaxVariants      int

	TagRate   float64
	TagResync time.Duration
	TagDryRun bool
}

// AddFlags binds the options to flags, with their defaults.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Kubeconfig, "kubeconfig", "", "Path of a kubeconfig. Omitted: $KUBECONFIG, ~/.kube/config or the pod's service account.")
	flags.StringVar(&o.MetricsAddress, "metrics-bind-address", ":8080", "Address of /metrics, or 0 for none.")
	flags.StringVar(&o.ProbeAddress, "health-probe-bind-address", ":8081", "Address of /healthz and /readyz.")
	flags.StringVar(&o.WebhookAddress, "webhook-bind-address", ":9443", "Address of the webhooks.")
	flags.Int32Var(&o.WebhookServicePort, "webhook-service-port", 443, "Port of the webhooks' Service.")
	flags.StringVar(&o.CertDir, "cert-dir", filepath.Join(os.TempDir(), "bulkhead-certs"), "A writable directory for the public certificate.")
	flags.BoolVar(&o.LeaderElect, "leader-elect", true, "Elect one replica to run the controllers. All replicas serve the webhooks.")
	flags.DurationVar(&o.LeaseDuration, "leader-elect-lease-duration", 15*time.Second, "How long a dead leader keeps its lease.")

	flags.BoolVar(&o.Admission, "admission", true, "Register the pod webhooks and the gate.")
	flags.StringVar(&o.Gate, "gate", string(admission.GateOpen), "What the binding gate does while no replica answers: open, or strict to refuse. off has no gate.")
	flags.StringSliceVar(&o.ExemptNamespaces, "exempt-namespaces", []string{"karpenter"},
		"Namespaces that admission never blocks, beside kube-system, bulkhead-system and the agents'. Name the provisioner's.")
	flags.DurationVar(&o.OrphanAfter, "orphan-after", 30*time.Second, "How long a claim may wait for its first pod.")
	flags.DurationVar(&o.RetireAfter, "retire-after", 70*time.Second, "How long a derived pool has a zero limit before it may be deleted.")

	flags.StringSliceVar(&o.ProtectedLabels, "protected-labels", labelrules.DefaultProtected, "Label keys, or prefixes that end in *, that no node may announce.")
	flags.DurationVar(&o.ReadinessTimeout, "readiness-timeout", 5*time.Minute, "How long a node keeps the readiness taint at most.")
	flags.IntVar(&o.MaxVariants, "max-variants", 20, "The most variants that one NodePool gets.")

	flags.Float64Var(&o.TagRate, "tag-rate", 2, "The most calls per second that write cloud tags.")
	flags.DurationVar(&o.TagResync, "tag-resync", 10*time.Minute, "How often an instance's tags, volumes and network interfaces are read again.")
	flags.BoolVar(&o.TagDryRun, "tag-dry-run", false, "Log the changes to cloud tags instead of making them.")
}

func (o *Options) validate() error {
	if !slices.Contains([]admission.GateMode{admission.GateOpen, admission.GateStrict, admission.GateOff}, admission.GateMode(o.Gate)) {
		return fmt.Errorf("--gate is %q, but must be open, strict or off", o.Gate)
	}
	if !(o.TagRate > 0) {
		return fmt.Errorf("--tag-rate is %v, but must be above 0", o.TagRate)
	}
	for _, name := range o.ExemptNamespaces {
		if problems := content.IsDNS1123Label(name); len(problems) > 0 {
			return fmt.Errorf("--exempt-namespaces has %q, which is no namespace: %s", name, strings.Join(problems, "; "))
		}
	}
	for flag, value := range map[string]time.Duration{
		"orphan-after": o.OrphanAfter, "retire-after": o.RetireAfter, "leader-elect-lease-duration": o.LeaseDuration,
		"readiness-timeout": o.ReadinessTimeout, "tag-resync": o.TagResync,
	} {
		if value < time.Second {
			return fmt.Errorf("--%s is %s, but must be at least 1s", flag, value)
		}
	}
	return nil
}
