// Package e2e holds the scenarios. Each test starts a cluster of its own from the programs in bin/.
package e2e
