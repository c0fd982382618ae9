// Package forecast predicts the labels of nodes that do not exist yet, from what others announced and from
// what the operator expects. It does no I/O.
package forecast

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

const (
	// CatalogueKey is the catalogue's key in its ConfigMap.
	CatalogueKey     = "catalogue.json"
	catalogueVersion = 1
	// MaxCatalogue is the most bytes of JSON, and leaves room in a ConfigMap.
	MaxCatalogue = 900 << 10
)

// Catalogue is what was learned of each shape of node. It outlives the nodes.
type Catalogue struct {
	Version int     `json:"version"`
	Entries []Entry `json:"entries"`
}

// Entry is what was learned of one shape.
type Entry struct {
	v1alpha1.Lesson
	// Disputed has, for each key on which nodes disagreed, the birth of the youngest. Only younger nodes can teach
	// it again, so that the last to leave does not win the argument.
	Disputed map[string]time.Time `json:"disputed,omitempty"`
}

// Teacher is a node's lesson, and when the node first announced.
type Teacher struct {
	v1alpha1.Lesson
	Born time.Time
}

// ReadCatalogue reads what Text wrote. The empty text is an empty catalogue.
func ReadCatalogue(text string) (Catalogue, error) {
	var c Catalogue
	if text == "" {
		return c, nil
	}
	// The version comes first, since a later release's entries may not parse.
	err := json.Unmarshal([]byte(text), &c)
	if c.Version > catalogueVersion {
		return Catalogue{}, fmt.Errorf("ConfigMap %s has version %d, from a later release of Bulkhead", v1alpha1.CatalogueName, c.Version)
	}
	if err != nil {
		return Catalogue{}, fmt.Errorf("ConfigMap %s is damaged; mend it, or delete it to learn afresh: %w", v1alpha1.CatalogueName, err)
	}
	return c, nil
}

// Text is the stored form.
func (c Catalogue) Text() (string, error) {
	c.Version = catalogueVersion
	text, err := json.Marshal(c)
	if len(text) > MaxCatalogue {
		return "", fmt.Errorf("the label catalogue would have %d bytes, and may have %d: give fewer labels provision", len(text), MaxCatalogue)
	}
	return string(text), err
}

// Learn returns the catalogue with the lessons of the nodes that exist now. Their order does not matter.
func (c Catalogue) Learn(teachers []Teacher) Catalogue {
	entries, classes := map[v1alpha1.Shape]Entry{}, map[v1alpha1.Shape][]Teacher{}
	for _, e := range c.Entries {
		entries[e.Shape] = e
	}
	for _, t := range teachers {
		classes[t.Shape] = append(classes[t.Shape], t)
	}
	for shape, class := range classes {
		if entries[shape] = agree(class, entries[shape].Disputed); len(entries[shape].Labels)+len(entries[shape].Disputed) == 0 {
			delete(entries, shape)
		}
	}
	return Catalogue{Entries: slices.SortedFunc(maps.Values(entries), func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.NodeClass, b.NodeClass), cmp.Compare(a.InstanceType, b.InstanceType), cmp.Compare(a.CapacityType, b.CapacityType))
	})}
}

// agree keeps the labels that all nodes of a shape have.
func agree(class []Teacher, disputed map[string]time.Time) Entry {
	byBirth := func(a, b Teacher) int { return a.Born.Compare(b.Born) }
	youngest := slices.MaxFunc(class, byBirth).Born.UTC()
	e := Entry{Lesson: v1alpha1.Lesson{Shape: class[0].Shape, Labels: map[string]string{}}, Disputed: map[string]time.Time{}}
	for _, t := range class {
		maps.Copy(e.Labels, t.Labels)
	}
	for key, at := range disputed {
		if !youngest.After(at) {
			e.Disputed[key] = at
		}
	}
	for key, value := range e.Labels {
		_, old := e.Disputed[key]
		if !old && slices.ContainsFunc(class, func(t Teacher) bool { other, ok := t.Labels[key]; return !ok || other != value }) {
			e.Disputed[key] = youngest
		}
	}
	maps.DeleteFunc(e.Labels, func(key, _ string) bool { _, ok := e.Disputed[key]; return ok })
	return e
}
