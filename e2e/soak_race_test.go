//go:build soak

package e2e

import (
	"testing"

	"bulkhead.dev/bulkhead/e2e/history"
)

const soakClaims = 1000

func TestSoakRaceWithTheGate(t *testing.T) { raceWithTheGate(t, soakClaims) }

func TestSoakRaceWithoutTheGate(t *testing.T) {
	if v := race(t, "off", soakClaims, func(v history.Verdict) bool { return v.Claims >= soakClaims }); len(v.Breaches) == 0 {
		t.Error("the race found no intruder, so it proves nothing of the gate")
	}
}
