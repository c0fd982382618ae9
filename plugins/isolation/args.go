package isolation

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"sigs.k8s.io/yaml"
)

const (
	defaultSettle = 500 * time.Millisecond
	// maxSettle stays well below the time after which the controller takes a claim for an orphan.
	maxSettle = 10 * time.Second
)

// Args are the plugin's arguments in a profile's pluginConfig.
type Args struct {
	metav1.TypeMeta `json:",inline"`

	// Settle is how long a new claim stands before its node is checked for strangers.
	Settle metav1.Duration `json:"settle"`
}

func decodeArgs(config runtime.Object) (Args, error) {
	args := Args{Settle: metav1.Duration{Duration: defaultSettle}}
	if err := decodeStrictly(config, &args); err != nil {
		return Args{}, err
	}
	if args.Settle.Duration < 0 || args.Settle.Duration > maxSettle {
		return Args{}, fmt.Errorf("settle is %s, but must be between 0s and %s", args.Settle.Duration, maxSettle)
	}
	return args, nil
}

// decodeStockArgs does for a wrapped plugin what the scheduler does only for the stock names.
func decodeStockArgs(config, versioned, internal runtime.Object) error {
	if err := decodeStrictly(config, versioned); err != nil {
		return err
	}
	scheme.Scheme.Default(versioned)
	return scheme.Scheme.Convert(versioned, internal, nil)
}

func decodeStrictly(config runtime.Object, into any) error {
	if config == nil {
		return nil
	}
	unknown, ok := config.(*runtime.Unknown)
	if !ok {
		return fmt.Errorf("the arguments have the unexpected type %T", config)
	}
	if err := yaml.UnmarshalStrict(unknown.Raw, into); err != nil {
		return fmt.Errorf("reading the arguments: %w", err)
	}
	return nil
}
