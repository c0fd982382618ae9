// Package daemon is the labeler: it reads labels from its node, and announces them.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/text"
)

const (
	// grace lets the quick sources share the first write. A slow one follows in a write of its own.
	grace = 200 * time.Millisecond
	// A node's first seconds matter most, so retries start short and never grow long.
	firstRetry, lastRetry = 100 * time.Millisecond, 10 * time.Second
)

type labeler struct {
	Options
	readers []*reader
	// changes has a value after any reading.
	changes   chan struct{}
	announced atomic.Bool
}

// Run announces the node's labels until the context ends. With DryRun it prints them to out, and problems to errOut.
func Run(ctx context.Context, o Options, out, errOut io.Writer) error {
	readers, err := o.readers()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l := &labeler{Options: o, readers: readers, changes: make(chan struct{}, 1)}
	if o.DryRun {
		return l.print(ctx, out, errOut)
	}
	a, err := newAnnouncer(o)
	if err != nil {
		return err
	}
	if o.Once {
		if err := l.resume(ctx, a); err != nil {
			return err
		}
		_, err := a.announce(ctx, l.start(ctx))
		return errors.Join(err, l.failures())
	}
	if err := l.serve(ctx); err != nil {
		return err
	}
	l.keep(ctx, a)
	return nil
}

func (l *labeler) resume(ctx context.Context, a *announcer) error {
	stored, _, err := a.read(ctx)
	for _, r := range l.readers {
		r.resume(stored.Spec)
	}
	return err
}

// start starts the sources, and returns the first announcement.
func (l *labeler) start(ctx context.Context) v1alpha1.NodeAnnouncementSpec {
	for _, r := range l.readers {
		go r.run(ctx, l.Interval, l.Timeout, func() {
			select {
			case l.changes <- struct{}{}:
			default:
			}
		})
	}
	patience := ctx
	if !l.Once {
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(ctx, grace)
		defer cancel()
	}
	for _, r := range l.readers {
		select {
		case <-r.tried:
		case <-patience.Done():
		}
	}
	return compose(l.readers)
}

// keep holds the stored announcement equal to the sources, also if someone edits or deletes it.
func (l *labeler) keep(ctx context.Context, a *announcer) {
	started, pause := false, firstRetry
	round := func() error {
		if !started {
			if err := l.resume(ctx, a); err != nil {
				return err
			}
			l.start(ctx)
			started = true
		}
		spec := compose(l.readers)
		version, err := a.announce(ctx, spec)
		if err != nil {
			return err
		}
		l.announced.Store(true)
		labelCount.Set(float64(len(spec.Labels)))
		return a.await(ctx, version, l.changes, func() bool { return !equality.Semantic.DeepEqual(spec, compose(l.readers)) })
	}
	for ctx.Err() == nil {
		if err := round(); err == nil {
			pause = firstRetry
		} else if ctx.Err() == nil {
			klog.ErrorS(err, "Cannot announce, and will try again")
			pause = min(2*pause, lastRetry)
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait.Jitter(pause, 0.5)):
		}
	}
}

func (l *labeler) print(ctx context.Context, out, errOut io.Writer) error {
	var printed v1alpha1.NodeAnnouncementSpec
	for spec := l.start(ctx); ; spec = compose(l.readers) {
		if !equality.Semantic.DeepEqual(spec, printed) {
			if err := l.write(spec, out, errOut); err != nil {
				return err
			}
			printed = spec
		}
		if l.Once {
			return l.failures()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-l.changes:
		}
	}
}

func (l *labeler) write(spec v1alpha1.NodeAnnouncementSpec, out, errOut io.Writer) error {
	var labels, problems []byte
	for _, key := range slices.Sorted(maps.Keys(spec.Labels)) {
		labels = fmt.Appendf(labels, "%s=%s\n", key, spec.Labels[key])
	}
	for _, r := range l.readers {
		reading, _ := r.latest()
		for _, problem := range reading.Problems {
			problems = fmt.Appendf(problems, "%s: %s\n", r.name, text.Printable(problem))
		}
	}
	_, err := out.Write(labels)
	_, problemErr := errOut.Write(problems)
	return errors.Join(err, problemErr)
}

// failures leaves out a driver that is not there yet, which is normal.
func (l *labeler) failures() error {
	var errs []error
	for _, r := range l.readers {
		if reading, err := r.latest(); err != nil || (len(reading.Problems) > 0 && !reading.Pending) {
			errs = append(errs, fmt.Errorf("source %s has %d problem(s)", r.name, len(reading.Problems)))
		}
	}
	return errors.Join(errs...)
}
