package forecast

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func at(hour int) time.Time { return time.Date(2026, 1, 2, hour, 0, 0, 0, time.UTC) }

func g4(hour int, taught string) Teacher { return Teacher{lesson("g4", "spot", taught), at(hour)} }

// The catalogue outlives the release that wrote it.
func TestVersion1Catalogue(t *testing.T) {
	const stored = `{"version":1,"entries":[` +
		`{"nodeClass":"g/K/default","instanceType":"g4","capacityType":"spot","labels":{"gpu":"t4"},"disputed":{"rack":"2026-01-02T02:00:00Z"}},` +
		`{"nodeClass":"g/K/default","instanceType":"m5","capacityType":"on-demand","labels":{"role":""}}]}`
	youngest := g4(2, "gpu=t4,rack=r2")
	youngest.Born = youngest.Born.In(time.FixedZone("CET", 3600))
	learned := Catalogue{}.Learn([]Teacher{{lesson("m5", "on-demand", "role="), at(1)}, g4(1, "gpu=t4,rack=r1"), youngest})
	same(t, "written", must(learned.Text()), stored)
	same(t, "read", must(ReadCatalogue(stored)).Entries, learned.Entries)
	same(t, "none", must(ReadCatalogue("")), Catalogue{})
}

func TestAnUnreadableCatalogueIsNotAnEmptyOne(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":1,"entries":[`:   "ConfigMap bulkhead-label-catalogue is damaged",
		`{"version":2}`:              "has version 2, from a later release",
		`{"version":2,"entries":{}}`: "has version 2, from a later release",
	} {
		if _, err := ReadCatalogue(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one with %q", text, err, want)
		}
	}
}

func TestACatalogueMustFitItsConfigMap(t *testing.T) {
	_, err := Catalogue{Entries: []Entry{{Lesson: lesson(strings.Repeat("x", MaxCatalogue), "spot", "")}}}.Text()
	if err == nil || !strings.Contains(err.Error(), "give fewer labels provision") {
		t.Errorf("got error %v, want one with the way out", err)
	}
}

func TestLearnAsNodesComeAndGo(t *testing.T) {
	var c Catalogue
	for _, step := range []struct {
		name     string
		teachers []Teacher
		labels   string
		disputed map[string]time.Time
	}{
		{"one node teaches", []Teacher{g4(1, "gpu=t4,rack=r1")}, "gpu=t4,rack=r1", nil},
		{"the lesson outlives it", nil, "gpu=t4,rack=r1", nil},
		{"nodes disagree", []Teacher{g4(2, "gpu=t4,rack=r1"), g4(3, "gpu=t4,rack=r2")}, "gpu=t4", map[string]time.Time{"rack": at(3)}},
		{"the last to leave does not win", []Teacher{g4(3, "gpu=t4,rack=r2")}, "gpu=t4", map[string]time.Time{"rack": at(3)}},
		{"a node that lacks it disagrees", []Teacher{g4(3, "gpu=t4,rack="), g4(4, "gpu=t4")}, "gpu=t4", map[string]time.Time{"rack": at(4)}},
		{"a younger node settles it", []Teacher{g4(5, "gpu=t4,rack=r3")}, "gpu=t4,rack=r3", nil},
		{"a new image replaces the lesson", []Teacher{g4(6, "gpu=l4")}, "gpu=l4", nil},
	} {
		c = must(ReadCatalogue(must(c.Learn(step.teachers).Text())))
		same(t, step.name, c.Entries, []Entry{{lesson("g4", "spot", step.labels), step.disputed}})
	}
	same(t, "a shape with no labels is forgotten", c.Learn([]Teacher{g4(7, "")}).Entries, nil)
}

func TestLearnIgnoresOrderAndSettlesAtOnce(t *testing.T) {
	forSeeds(t, 300, func(r *rand.Rand) {
		var c Catalogue
		for range 3 {
			teachers := make([]Teacher, r.IntN(8))
			for i := range teachers {
				teachers[i] = Teacher{lesson(pick(r, "g4", "g5"), pick(r, "spot", "on-demand"), pick(r, "", "gpu=t4", "gpu=l4", "gpu=t4,role=")), at(r.IntN(4))}
			}
			next := c.Learn(teachers)
			r.Shuffle(len(teachers), func(i, j int) { teachers[i], teachers[j] = teachers[j], teachers[i] })
			same(t, "shuffled", must(c.Learn(teachers).Text()), must(next.Text()))
			same(t, "learned twice", must(next.Learn(teachers).Text()), must(next.Text()))
			c = next
		}
	})
}
