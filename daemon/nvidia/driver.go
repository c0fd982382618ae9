package nvidia

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// labelSet holds labels under nvidia.com/.
type labelSet map[string]string

func (l labelSet) text(key, value string) { l[domain+key] = value }

func (l labelSet) number(key string, value int) { l.text(key, strconv.Itoa(value)) }

// resource describes one of the device plugin's resources, with no sharing configured.
func (l labelSet) resource(name, product string, count, replicas int) {
	l.text(name+".product", product)
	l.number(name+".count", count)
	l.number(name+".replicas", replicas)
	l.text(name+".sharing-strategy", "none")
}

type gpu struct {
	device.Device
	product                string
	migCapable, migEnabled bool
}

// describe returns the labels that need the driver, or none if it sees no GPU.
func describe(driver nvml.Interface, strategy MIGStrategy) (labelSet, error) {
	devices, err := device.New(driver).GetDevices()
	if err != nil || len(devices) == 0 {
		return nil, err
	}
	gpus := make([]gpu, len(devices))
	for i, d := range devices {
		name, status := d.GetName()
		capable, capableErr := d.IsMigCapable()
		enabled, enabledErr := d.IsMigEnabled()
		if err := errors.Join(failure("name", status), capableErr, enabledErr); err != nil {
			return nil, err
		}
		gpus[i] = gpu{d, words(name), capable, enabled}
	}
	l := labelSet{}
	l.text("mig.capable", strconv.FormatBool(slices.ContainsFunc(gpus, func(g gpu) bool { return g.migCapable })))
	l.text("mps.capable", "false")
	return l, errors.Join(l.versions(driver), l.whole(gpus), l.partitioned(gpus, strategy))
}

func (l labelSet) versions(driver nvml.Interface) error {
	version, versionStatus := driver.SystemGetDriverVersion()
	cuda, cudaStatus := driver.SystemGetCudaDriverVersion()
	if err := errors.Join(failure("driver version", versionStatus), failure("CUDA version", cudaStatus)); err != nil {
		return err
	}
	parts := append(strings.Split(version, "."), "")
	if len(parts) < 3 || len(parts) > 4 {
		return fmt.Errorf("the driver's version %q is not X.Y or X.Y.Z", version)
	}
	major, minor := cuda/1000, cuda%1000/10
	// The shorter keys are the older spelling.
	for _, suffix := range []string{"", "-version"} {
		l.text("cuda.driver"+suffix+".major", parts[0])
		l.text("cuda.driver"+suffix+".minor", parts[1])
		l.number("cuda.runtime"+suffix+".major", major)
		l.number("cuda.runtime"+suffix+".minor", minor)
	}
	l.text("cuda.driver.rev", parts[2])
	l.text("cuda.driver-version.revision", parts[2])
	l.text("cuda.driver-version.full", version)
	l.text("cuda.runtime-version.full", fmt.Sprintf("%d.%d", major, minor))
	return nil
}

// whole describes one model: the last GPU's, where one that is not partitioned outranks one that is.
func (l labelSet) whole(gpus []gpu) error {
	chosen, count, replicas := gpus[0], 0, 0
	for _, g := range gpus {
		if chosen.migEnabled || !g.migEnabled {
			chosen = g
		}
	}
	for _, g := range gpus {
		if g.product == chosen.product {
			count++
		}
	}
	if !chosen.migEnabled {
		replicas = 1
	}
	l.resource("gpu", chosen.product, count, replicas)
	// A GPU that shares the system's memory reports none.
	if memory, status := chosen.GetMemoryInfo(); status == nvml.SUCCESS && memory.Total>>20 > 0 {
		l.number("gpu.memory", int(memory.Total>>20))
	}
	major, minor, status := chosen.GetCudaComputeCapability()
	if status == nvml.SUCCESS && major != 0 {
		l.number("gpu.compute.major", major)
		l.number("gpu.compute.minor", minor)
		l.text("gpu.family", family(chosen, major, minor))
	}
	return failure("compute capability", status)
}

// generations are for a GPU whose architecture the driver does not name. Each starts at a compute capability.
var generations = []struct {
	major, minor int
	family       string
}{
	{1, 0, "tesla"}, {2, 0, "fermi"}, {3, 0, "kepler"}, {5, 0, "maxwell"}, {6, 0, "pascal"}, {7, 0, "volta"}, {7, 5, "turing"},
	{8, 0, "ampere"}, {8, 9, "ada-lovelace"}, {9, 0, "hopper"}, {10, 0, "blackwell"}, {12, 0, "blackwell"}, {13, 0, "rubin"},
}

func family(g gpu, major, minor int) string {
	if name, err := g.GetArchitectureAsString(); err == nil && name != "" && !strings.EqualFold(name, unknown) {
		return strings.ToLower(words(name))
	}
	for _, generation := range slices.Backward(generations) {
		if generation.major == major && generation.minor <= minor {
			return generation.family
		}
	}
	return "undefined"
}

func failure(what string, status nvml.Return) error {
	if status != nvml.SUCCESS {
		return fmt.Errorf("reading the %s from NVML: %w", what, status)
	}
	return nil
}
