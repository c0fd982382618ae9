//go:build soak

package e2e

import "testing"

const soakClaims = 1000

func TestSoakRaceWithTheGate(t *testing.T) { raceWithTheGate(t, "open", soakClaims) }

func TestSoakRaceWithoutTheGate(t *testing.T) { raceWithoutTheGate(t, soakClaims) }
