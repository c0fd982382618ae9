package tags

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"bulkhead.dev/bulkhead/internal/tagrules"
)

const (
	// batchSize is well under EC2's 1,000 ids, since it advises smaller calls.
	batchSize = 200
	// maxRejections in a row end the search for the resources to blame, for when all are: a denied permission.
	maxRejections = 24
)

type target struct {
	resource string
	job      *job
}

// sender makes one pass's write calls.
type sender struct {
	*Tagger
	rejections int
	// stopped is the error after which no further call is worth making.
	stopped error
}

// write makes one call for all the resources that need the same change.
func (t *Tagger) write(ctx context.Context, jobs []*job) {
	s := &sender{Tagger: t}
	s.sendAll(ctx, jobs, "untag", t.Cloud.Untag, func(c tagrules.Change) map[string]string { return c.Remove })
	s.sendAll(ctx, jobs, "tag", t.Cloud.Tag, func(c tagrules.Change) map[string]string { return c.Set })
}

func (s *sender) sendAll(ctx context.Context, jobs []*job, operation string, call func(context.Context, []string, map[string]string) error, part func(tagrules.Change) map[string]string) {
	tagsOf, targetsOf := map[string]map[string]string{}, map[string][]target{}
	// In a new order each time, so that resources which always fail cannot always use up the pass.
	for _, i := range rand.Perm(len(jobs)) {
		for _, change := range jobs[i].plan.Changes {
			if tags := part(change); jobs[i].err == nil && len(tags) > 0 {
				id := fmt.Sprintf("%q", tags)
				tagsOf[id], targetsOf[id] = tags, append(targetsOf[id], target{change.Resource, jobs[i]})
			}
		}
	}
	for id := range tagsOf {
		for batch := range slices.Chunk(targetsOf[id], batchSize) {
			s.send(ctx, batch, func(resources []string) error {
				err := call(ctx, resources, tagsOf[id])
				count(operation, err)
				return err
			})
		}
	}
}

// send halves a rejected batch until it has found the resources to blame.
func (s *sender) send(ctx context.Context, batch []target, call func([]string) error) {
	err := s.stopped
	if err == nil {
		err = s.limiter.Wait(ctx)
	}
	if err == nil {
		resources := make([]string, len(batch))
		for i, t := range batch {
			resources[i] = t.resource
		}
		if err = call(resources); err == nil {
			s.rejections = 0
			return
		}
		s.rejections++
	}
	if !errors.Is(err, ErrRejected) || s.rejections >= maxRejections {
		s.stopped = err
	} else if len(batch) > 1 {
		s.send(ctx, batch[:len(batch)/2], call)
		s.send(ctx, batch[len(batch)/2:], call)
		return
	}
	for _, t := range batch {
		t.job.err = err
	}
}
