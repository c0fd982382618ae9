package nvidia

import (
	"errors"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// profile is all the slices of one size.
type profile struct {
	product    string
	count      int
	attributes nvml.DeviceAttributes
}

// partitioned describes the MIG slices: as gpu under single, and as one resource per profile under mixed.
func (l labelSet) partitioned(gpus []gpu, strategy MIGStrategy) error {
	if strategy == MIGNone {
		return nil
	}
	l.text("mig.strategy", string(strategy))
	profiles, firstProduct, uniform := map[string]*profile{}, "", true
	for _, g := range gpus {
		if !g.migEnabled {
			uniform = false
			continue
		}
		if firstProduct == "" {
			firstProduct = g.product
		}
		count, err := addSlices(profiles, g)
		if err != nil {
			return err
		}
		uniform = uniform && count > 0
	}
	if strategy == MIGSingle && firstProduct != "" && (!uniform || len(profiles) != 1) {
		l.resource("gpu", firstProduct+"-MIG-INVALID", 0, 0)
		l.text("gpu.sharing-strategy", "")
		l.number("gpu.memory", 0)
		return nil
	}
	for name, p := range profiles {
		resource := "gpu"
		if strategy == MIGMixed {
			resource = "mig-" + name
		}
		l.resource(resource, p.product+"-MIG-"+words(name), p.count, 1)
		l.number(resource+".memory", int(p.attributes.MemorySizeMB))
		for key, value := range map[string]uint32{
			"multiprocessors": p.attributes.MultiprocessorCount,
			"slices.gi":       p.attributes.GpuInstanceSliceCount, "slices.ci": p.attributes.ComputeInstanceSliceCount,
			"engines.copy": p.attributes.SharedCopyEngineCount, "engines.decoder": p.attributes.SharedDecoderCount,
			"engines.encoder": p.attributes.SharedEncoderCount, "engines.jpeg": p.attributes.SharedJpegCount, "engines.ofa": p.attributes.SharedOfaCount,
		} {
			l.number(resource+"."+key, int(value))
		}
	}
	return nil
}

func addSlices(profiles map[string]*profile, g gpu) (int, error) {
	slices, err := g.GetMigDevices()
	if err != nil {
		return 0, err
	}
	for _, slice := range slices {
		size, err := slice.GetProfile()
		attributes, status := slice.GetAttributes()
		if err := errors.Join(err, failure("attributes of a MIG device", status)); err != nil {
			return 0, err
		}
		name := strings.ReplaceAll(size.String(), "+", ".")
		if profiles[name] == nil {
			profiles[name] = &profile{product: g.product, attributes: attributes}
		}
		profiles[name].count++
	}
	return len(slices), nil
}
