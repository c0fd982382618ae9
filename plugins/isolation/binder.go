package isolation

import (
	"net/http"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	fwk "k8s.io/kube-scheduler/framework"
)

// maxBindings stays below the 25 idle connections that the API server keeps to a webhook.
const maxBindings = 16

// newBinder returns a client that shares the scheduler's rate limit and has few requests in flight. Tenant pods are
// placed faster than they can be bound, and thousands of bindings at once would time the gate out.
func newBinder(handle fwk.Handle) (kubernetes.Interface, error) {
	config := rest.AddUserAgent(rest.CopyConfig(handle.KubeConfig()), "scheduler")
	config.RateLimiter = handle.ClientSet().CoreV1().RESTClient().GetRateLimiter()
	// The cap lies behind the rate limit. Before it, bindings would fall behind every claim's requests.
	slots := make(chan struct{}, maxBindings)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return capped{next, slots} })
	return kubernetes.NewForConfig(config)
}

type capped struct {
	next  http.RoundTripper
	slots chan struct{}
}

func (c capped) RoundTrip(request *http.Request) (*http.Response, error) {
	// A request whose context has ended fails at once when its turn comes.
	c.slots <- struct{}{}
	defer func() { <-c.slots }()
	return c.next.RoundTrip(request)
}
