package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"

	"bulkhead.dev/bulkhead/e2e/cluster"
)

const (
	examples = "manifests/examples"
	patience = "--timeout=3m"
)

// acts are the folders of examples. Each has what the cluster starts with, a policy and workloads, in that order.
var acts = []struct{ folder, title string }{
	{"1-standing", "Standing nodes: the scheduler claims them on demand"},
	{"2-karpenter", "Karpenter: one NodePool serves every tenancy, from zero nodes"},
}

// demo has a cluster of its own, so it leaves that of make up alone.
func demo(ctx context.Context, o cluster.Options) (err error) {
	if o.Dir, err = os.MkdirTemp("", "bulkhead-demo-"); err != nil {
		return err
	}
	defer func() {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		err = errors.Join(err, os.RemoveAll(o.Dir))
		fmt.Println("\nThe cluster is stopped and its state removed.")
	}()
	fmt.Println("Starting etcd, Kubernetes, KWOK, Karpenter and Bulkhead on loopback...")
	c, err := cluster.Start(ctx, o)
	if err != nil {
		return err
	}
	defer c.Stop()
	for i, act := range acts {
		fmt.Printf("\n== %s\n", act.title)
		if err := play(ctx, c, filepath.Join(examples, act.folder), i == len(acts)-1); err != nil {
			return err
		}
	}
	return nil
}

func play(ctx context.Context, c *cluster.Cluster, folder string, last bool) error {
	kubectl := func(args ...string) error {
		if output, err := c.Kubectl(ctx, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("kubectl %s: %w\n%s", strings.Join(args, " "), err, output)
		}
		return nil
	}
	files, err := filepath.Glob(filepath.Join(folder, "*.yaml"))
	if err != nil || len(files) == 0 {
		return fmt.Errorf("%s has no examples: run the demo from the root of the repository", folder)
	}
	for _, file := range files {
		fmt.Println("$ kubectl apply -f", file)
		condition := "--for=condition=Ready"
		if strings.HasSuffix(file, "workloads.yaml") {
			condition = "--for=condition=Available"
		}
		if err := kubectl("apply", "-f", file); err != nil {
			return err
		}
		if err := kubectl("wait", condition, patience, "-f", file); err != nil {
			return err
		}
	}
	if err := show(ctx, c); err != nil || last {
		return err
	}
	for _, file := range slices.Backward(files) {
		if err := kubectl("delete", "--cascade=foreground", patience, "-f", file); err != nil {
			return err
		}
	}
	return nil
}

func show(ctx context.Context, c *cluster.Cluster) error {
	var nodes corev1.NodeList
	var pods corev1.PodList
	if err := errors.Join(c.Client.List(ctx, &nodes), c.Client.List(ctx, &pods)); err != nil {
		return err
	}
	lines := "\nNODE\tNODEPOOL\tTAINTS\tPODS\n"
	for _, node := range nodes.Items {
		var taints, names []string
		for _, taint := range node.Spec.Taints {
			taints = append(taints, strings.TrimSuffix(taint.ToString(), ":NoSchedule"))
		}
		for _, pod := range pods.Items {
			if pod.Spec.NodeName == node.Name {
				names = append(names, pod.Labels["app"])
			}
		}
		lines += fmt.Sprintf("%s\t%s\t%s\t%s\n", node.Labels[corev1.LabelHostname], cell(node.Labels["karpenter.sh/nodepool"]), cell(taints...), cell(names...))
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprint(table, lines)
	return errors.Join(err, table.Flush())
}

func cell(values ...string) string {
	if text := strings.Join(values, ","); text != "" {
		return text
	}
	return "-"
}
