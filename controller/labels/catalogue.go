package labels

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/forecast"
)

// learningDelay bounds the cost of a pass that reads every announcement.
const learningDelay = time.Second

// learn folds the nodes' lessons into the catalogue.
func (r *Reconciler) learn(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var announcements v1alpha1.NodeAnnouncementList
	if err := r.View.List(ctx, &announcements); err != nil {
		return reconcile.Result{}, err
	}
	var teachers []forecast.Teacher
	var applied, refused, contradicted int32
	for i := range announcements.Items {
		a := &announcements.Items[i]
		applied, refused, contradicted = applied+a.Status.Applied, refused+a.Status.Refused, contradicted+a.Status.Contradicted
		if a.Status.Lesson != nil {
			teachers = append(teachers, forecast.Teacher{Lesson: *a.Status.Lesson, Born: a.CreationTimestamp.Time})
		}
	}
	for result, count := range map[string]int32{"applied": applied, "refused": refused, "contradicted": contradicted} {
		announced.WithLabelValues(result).Set(float64(count))
	}
	err := r.store(ctx, teachers)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return reconcile.Result{RequeueAfter: staleRetry}, nil
	}
	return reconcile.Result{}, err
}

func (r *Reconciler) store(ctx context.Context, teachers []forecast.Teacher) error {
	stored := &corev1.ConfigMap{}
	if err := r.View.Get(ctx, cluster.CatalogueKey, stored); client.IgnoreNotFound(err) != nil {
		return err
	}
	known, err := forecast.ReadCatalogue(stored.Data[forecast.CatalogueKey])
	if err != nil {
		// It is left as it is, and the policies' status says why.
		return reconcile.TerminalError(err)
	}
	next := known.Learn(teachers)
	learned.Set(float64(len(next.Entries)))
	text, err := next.Text()
	if err != nil || text == stored.Data[forecast.CatalogueKey] || len(known.Entries)+len(next.Entries) == 0 {
		return err
	}
	stored.Namespace, stored.Name, stored.Data = cluster.CatalogueKey.Namespace, cluster.CatalogueKey.Name, map[string]string{forecast.CatalogueKey: text}
	if stored.ResourceVersion == "" {
		return r.Client.Create(ctx, stored)
	}
	return r.Client.Update(ctx, stored)
}
