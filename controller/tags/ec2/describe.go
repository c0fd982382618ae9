package ec2

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"bulkhead.dev/bulkhead/internal/tagrules"
)

const (
	maxTags         = 50
	maxFilterValues = 200
	pageSize        = 1000
)

var (
	// Karpenter adds these only after a node has registered, and needs room for them.
	lateTags    = []string{"Name", "karpenter.sh/nodeclaim", "eks:eks-cluster-name"}
	metadataKey = regexp.MustCompile(`^[-A-Za-z0-9+=.,_:@]+$`)
)

// Describe implements tags.Cloud. It asks through filters, since one unknown id in a list fails the whole call.
func (c *Cloud) Describe(ctx context.Context, instances []string) (map[string][]tagrules.Resource, error) {
	client, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	described, tagsOf := map[string][]tagrules.Resource{}, map[string]map[string]string{}
	for ids := range slices.Chunk(instances, maxFilterValues) {
		pages := ec2.NewDescribeInstancesPaginator(client, &ec2.DescribeInstancesInput{Filters: filter("instance-id", ids), MaxResults: aws.Int32(pageSize)})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, explain("DescribeInstances", err)
			}
			for _, reservation := range page.Reservations {
				for _, instance := range reservation.Instances {
					resources := resourcesOf(instance)
					described[aws.ToString(instance.InstanceId)] = resources
					for _, r := range resources {
						tagsOf[r.ID] = r.Tags
					}
				}
			}
		}
	}
	return described, explain("DescribeTags", fillTags(ctx, client, tagsOf))
}

func resourcesOf(instance types.Instance) []tagrules.Resource {
	if instance.State != nil && (instance.State.Name == types.InstanceStateNameTerminated || instance.State.Name == types.InstanceStateNameShuttingDown) {
		return nil
	}
	var resources []tagrules.Resource
	add := func(id *string, ends *bool) {
		resources = append(resources, tagrules.Resource{ID: aws.ToString(id), Tags: map[string]string{}, Limit: maxTags, Outlives: !aws.ToBool(ends)})
	}
	add(instance.InstanceId, aws.Bool(true))
	has := func(key string) bool {
		return slices.ContainsFunc(instance.Tags, func(t types.Tag) bool { return aws.ToString(t.Key) == key })
	}
	for _, key := range lateTags {
		if has("karpenter.sh/nodepool") && !has(key) {
			resources[0].Limit--
		}
	}
	if options := instance.MetadataOptions; options != nil && options.InstanceMetadataTags == types.InstanceMetadataTagsStateEnabled {
		resources[0].Refuses = refuseInMetadata
	}
	for _, mapping := range instance.BlockDeviceMappings {
		if mapping.Ebs != nil {
			add(mapping.Ebs.VolumeId, mapping.Ebs.DeleteOnTermination)
		}
	}
	for _, nic := range instance.NetworkInterfaces {
		if nic.Attachment != nil {
			add(nic.NetworkInterfaceId, nic.Attachment.DeleteOnTermination)
		}
	}
	return resources
}

func refuseInMetadata(key string) string {
	if !metadataKey.MatchString(key) || slices.Contains([]string{".", "..", "_index"}, key) {
		return "the instance serves its tags as metadata, which takes only keys of letters, digits and + - = . , _ : @"
	}
	return ""
}

func fillTags(ctx context.Context, client *ec2.Client, tagsOf map[string]map[string]string) error {
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(tagsOf)), maxFilterValues) {
		pages := ec2.NewDescribeTagsPaginator(client, &ec2.DescribeTagsInput{Filters: filter("resource-id", ids), MaxResults: aws.Int32(pageSize)})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, tag := range page.Tags {
				if set, key := tagsOf[aws.ToString(tag.ResourceId)], aws.ToString(tag.Key); set != nil && !strings.HasPrefix(key, "aws:") {
					set[key] = aws.ToString(tag.Value)
				}
			}
		}
	}
	return nil
}

func filter(name string, values []string) []types.Filter {
	return []types.Filter{{Name: aws.String(name), Values: values}}
}
