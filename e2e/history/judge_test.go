package history

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestJudge(t *testing.T) {
	claim := func(pairs string) Change {
		return Change{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{idLabel: ID(pairs), stateLabel: "claimed"}}}}
	}
	release := Change{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}}
	bind := func(name, pairs string) Change {
		meta := metav1.ObjectMeta{Name: name, UID: types.UID(name), Annotations: map[string]string{Wants: pairs}}
		return Change{Pod: &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "n"}}}
	}
	remove := func(name, pairs string) Change {
		c := bind(name, pairs)
		c.Deleted = true
		return c
	}
	for name, c := range map[string]struct {
		changes  []Change
		breaches int
	}{
		"one tenant after another":            {[]Change{claim("k=a"), bind("p", "k=a"), remove("p", "k=a"), release, claim("k=b"), bind("q", "k=b")}, 0},
		"pairs in any order":                  {[]Change{claim("k=a,l=b"), bind("p", "l=b,k=a")}, 0},
		"a claim that backs out":              {[]Change{claim("k=a"), bind("s", ""), release}, 0},
		"a claim that should have backed out": {[]Change{claim("k=a"), bind("s", ""), bind("p", "k=a")}, 1},
		"a claim on an occupied node":         {[]Change{bind("s", ""), claim("k=a"), bind("p", "k=a")}, 1},
		"an intruder that was evicted":        {[]Change{claim("k=a"), bind("p", "k=a"), bind("s", ""), remove("s", "")}, 1},
		"an intruder on an idle claim":        {[]Change{claim("k=a"), bind("p", "k=a"), remove("p", "k=a"), bind("s", "")}, 1},
		"a tenant on a deleted node":          {[]Change{claim("k=a"), {Node: release.Node, Deleted: true}, bind("p", "k=a")}, 0},
		"a tenant on a shared node":           {[]Change{bind("p", "k=a")}, 1},
		"a superset on a subset's node":       {[]Change{claim("k=a"), bind("p", "k=a,l=b")}, 1},
		"a release while the tenant is there": {[]Change{claim("k=a"), bind("p", "k=a"), release, bind("s", "")}, 1},
	} {
		if got := Judge(c.changes).Breaches; len(got) != c.breaches {
			t.Errorf("%s: got the breaches %v, want %d", name, got, c.breaches)
		}
	}
}
