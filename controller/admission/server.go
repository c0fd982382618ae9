// Package admission serves the pod webhooks and the binding gate, and keeps their scope in step with the policy.
package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"bulkhead.dev/bulkhead/controller/cluster"
)

const (
	pathClaim    = "/claim"
	pathBlanket  = "/blanket"
	pathValidate = "/validate"
	pathGate     = "/gate"
	pathExclude  = "/exclude"

	// maxReview holds two objects of the largest size that the API server takes.
	maxReview = 7 << 20
	// freshness is half the scheduler's default settling time.
	freshness = 250 * time.Millisecond
)

// Server answers the API server's admission requests. Every replica runs one.
type Server struct {
	View   *cluster.View
	Events events.EventRecorder
	// OrphanAfter is how long a claim may wait for its first pod.
	OrphanAfter time.Duration

	synced  atomic.Bool
	denials *cache.LRUExpireCache
}

// inquiry is one attempt to decide a request, from one view of the cluster.
type inquiry struct {
	*admissionv1.AdmissionRequest
	view        *cluster.View
	policy      *cluster.Policy
	namespace   *corev1.Namespace
	orphanAfter time.Duration
}

// verdict is what Enforce does with a request. The zero value lets it pass.
type verdict struct {
	// pod is the subject of any event.
	pod     *corev1.Pod
	refusal error
	patch   []byte
	// change says in words what the patch does.
	change   string
	warnings []string
	// doubtful is set where a stale cache could be the reason for the verdict.
	doubtful bool
	// auditOnly is set if the verdict is only to be reported.
	auditOnly bool
}

type judge func(context.Context, *cluster.View, *admissionv1.AdmissionRequest) (verdict, error)

// Setup adds the webhooks to the manager's server.
func (s *Server) Setup(mgr manager.Manager) error {
	s.denials = cache.NewLRUExpireCache(rememberedPods)
	for path, decide := range map[string]judge{
		pathClaim: s.isolating(mutateClaim), pathBlanket: s.isolating(mutate), pathValidate: s.isolating(validate), pathGate: s.isolating(gate), pathExclude: exclude,
	} {
		mgr.GetWebhookServer().Register(path, s.handler(path[1:], decide))
	}
	return errors.Join(registerMetrics(), mgr.Add(s), mgr.AddReadyzCheck("admission", s.ready))
}

// Start implements manager.Runnable. The manager calls it once the caches are full.
func (s *Server) Start(context.Context) error {
	s.synced.Store(true)
	return nil
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (*Server) NeedLeaderElection() bool { return false }

func (s *Server) ready(*http.Request) error {
	if !s.synced.Load() {
		return errors.New("the caches are still filling")
	}
	return nil
}

// handler reports its own faults as HTTP errors, so that the webhook's failurePolicy decides.
// controller-runtime's would turn them into refusals.
func (s *Server) handler(hook string, decide judge) http.HandlerFunc {
	primeMetrics(hook)
	return func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReview)).Decode(&review); err != nil || review.Request == nil {
			http.Error(w, "the body must be an AdmissionReview with a request, of at most 7 MiB", http.StatusBadRequest)
			return
		}
		response, decision, err := s.answer(r, hook, decide, review.Request)
		decisions.WithLabelValues(hook, decision).Inc()
		if err != nil {
			log.FromContext(r.Context()).Error(err, "Cannot decide a request", "hook", hook)
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}); err != nil {
			log.FromContext(r.Context()).Error(err, "Cannot send a verdict", "hook", hook)
		}
		duration.WithLabelValues(hook).Observe(time.Since(start).Seconds())
	}
}

func (s *Server) answer(r *http.Request, hook string, decide judge, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, string, error) {
	if err := s.ready(r); err != nil {
		return nil, decisionError, err
	}
	v, err := s.decide(r.Context(), decide, request)
	if err != nil {
		return nil, decisionError, err
	}

	response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true, Warnings: v.warnings}
	dryRun := request.DryRun != nil && *request.DryRun
	switch {
	case v.refusal == nil && v.patch == nil:
		return response, decisionAllowed, nil
	case v.auditOnly:
		response.Warnings = []string{s.audit(v, dryRun)}
		return response, decisionAudited, nil
	case v.refusal != nil:
		if hook == pathGate[1:] && !dryRun {
			s.noteDenial(v)
		}
		response.Allowed = false
		response.Result = &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: v.refusal.Error()}
		return response, decisionRefused, nil
	default:
		response.Patch, response.PatchType = v.patch, new(admissionv1.PatchTypeJSONPatch)
		return response, decisionChanged, nil
	}
}

// decide asks the API server before it refuses. It starts again if it was so slow to allow that a claim could have
// settled meanwhile.
func (s *Server) decide(ctx context.Context, decide judge, request *admissionv1.AdmissionRequest) (v verdict, err error) {
	for range 2 {
		start := time.Now()
		if v, err = decide(ctx, s.View, request); err == nil && !v.auditOnly && (v.doubtful || v.refusal != nil) {
			v, err = decide(ctx, s.View.Live(), request)
		}
		if err != nil || v.refusal != nil || time.Since(start) < freshness {
			break
		}
	}
	return v, err
}

// isolating makes a judge of a rule that needs the isolation policy.
func (s *Server) isolating(decide func(context.Context, inquiry) (verdict, error)) judge {
	return func(ctx context.Context, view *cluster.View, request *admissionv1.AdmissionRequest) (verdict, error) {
		policy, err := view.Policy(ctx)
		if err != nil || policy.Object == nil {
			// These webhooks exist only while a policy does, so a cache without one may be behind.
			return verdict{doubtful: true}, err
		}
		ns, err := view.Namespace(ctx, request.Namespace)
		if err != nil {
			return verdict{}, err
		}
		v, err := decide(ctx, inquiry{request, view, policy, ns, s.OrphanAfter})
		v.auditOnly = !policy.Enforcing
		return v, err
	}
}

// readPods returns the request's pod and, for an update, the pod as it was.
func readPods(request *admissionv1.AdmissionRequest) (pod, old *corev1.Pod, err error) {
	pod = &corev1.Pod{}
	err = json.Unmarshal(request.Object.Raw, pod)
	if err == nil && request.Operation == admissionv1.Update {
		old = &corev1.Pod{}
		err = json.Unmarshal(request.OldObject.Raw, old)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading the pod: %w", err)
	}
	pod.Namespace = request.Namespace
	return pod, old, nil
}
