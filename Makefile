VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
KUBERNETES := v1.37.2
GOLANGCI_LINT := v2.15.0

# Every program is compiled with the same flags, so that they share one build cache.
STAMP := k8s.io/component-base/version
LDFLAGS := -s -w -X $(STAMP).gitVersion=$(KUBERNETES) -X $(STAMP).gitMajor=1 -X $(STAMP).gitMinor=$(word 2,$(subst ., ,$(KUBERNETES)))
OUR_LDFLAGS := $(LDFLAGS) -X bulkhead.dev/bulkhead/internal/version.release=$(VERSION)

TOOLS := kube-scheduler kube-apiserver kube-controller-manager kubectl etcd kwok karpenter
package.etcd := go.etcd.io/etcd/server/v3
package.kwok := sigs.k8s.io/kwok/cmd/kwok
package.karpenter := sigs.k8s.io/karpenter/kwok

# Scenarios mostly wait, so more clusters run at once than there are cores.
PARALLEL ?= 4

.PHONY: help build programs up down demo test test-ec2 soak generate lint
.DELETE_ON_ERROR:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-18s %s\n", $$1, $$2}' Makefile

build: $(TOOLS:%=bin/%) programs ## Build Bulkhead and the local cluster's programs into bin/

programs:
	@echo "Building Bulkhead"
	@go build -ldflags '$(OUR_LDFLAGS)' -o bin/ ./cmd/... ./e2e/cmd/...

$(TOOLS:%=bin/%): bin/%: go.mod
	@echo "Building $* (the first time, the seven tools take about 10 minutes on 2 cores)"
	@go build -ldflags '$(LDFLAGS)' -o $@ $(or $(package.$*),k8s.io/kubernetes/cmd/$*)
	@touch $@

up: build ## Start the local cluster
	@bin/local-cluster up

down: ## Stop the local cluster and remove its state
	@test -x bin/local-cluster || go build -o bin/ ./e2e/cmd/local-cluster
	@bin/local-cluster down

demo: build ## Run the examples on a cluster of their own, and show the result
	@exec bin/local-cluster demo

test: build ## Run the unit tests and the scenarios
	go test -count=1 -timeout=40m -parallel=$(PARALLEL) ./...

test-ec2: build ## Run the tag scenarios against moto_server, which must be on PATH
	go test -count=1 -run='^TestTagsFollowPods$$' ./e2e -args -moto=moto_server

soak: build ## Run the long scenarios
	go test -count=1 -timeout=90m -parallel=1 -tags=soak -run='^TestSoak|TestControllerOutage|TestPluginSeparates' -v ./e2e

generate: ## Write the CRDs and the deep-copy functions
	go tool controller-gen object paths=./api/... paths=./internal/nodepool
	go tool controller-gen crd paths=./api/... output:crd:dir=manifests/crds

lint: bin/golangci-lint ## Run golangci-lint on all code
	bin/golangci-lint run ./...

bin/golangci-lint: Makefile
	GOBIN='$(CURDIR)/bin' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT)
	@touch $@
