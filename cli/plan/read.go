package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"bulkhead.dev/bulkhead/internal/nodepool"
)

const maxFile = 64 << 20

// document is one JSON value of a file, and the line on which it starts.
type document struct {
	line int
	json []byte
}

// Read returns the NodePools in files, in directories, and in stdin for the name -. It passes over other kinds.
func Read(paths []string, stdin io.Reader) ([]*nodepool.Pool, error) {
	pools := map[string]*nodepool.Pool{}
	for _, root := range paths {
		if root == "-" {
			if err := readFile("standard input", stdin, pools); err != nil {
				return nil, err
			}
			continue
		}
		if info, err := os.Stat(root); err == nil && info.IsDir() {
			// The slash follows a link to a directory.
			root += string(filepath.Separator)
		}
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || (path != root && !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))) {
				return err
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			return errors.Join(readFile(path, file, pools), file.Close())
		})
		if err != nil {
			return nil, err
		}
	}
	if len(pools) == 0 {
		return nil, fmt.Errorf("there is no NodePool in %s", strings.Join(paths, ", "))
	}
	return slices.Collect(maps.Values(pools)), nil
}

func readFile(name string, file io.Reader, pools map[string]*nodepool.Pool) error {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFile+1))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	} else if len(text) > maxFile {
		return fmt.Errorf("%s is larger than %d MiB", name, maxFile>>20)
	}
	// Files that were joined have a byte order mark in the middle, and DOS ends one with its own mark.
	text = []byte(strings.NewReplacer("\uFEFF", "", "\x1a", "", "\r\r\n", "\n").Replace(string(text)))
	documents, err := splitJSON(text)
	if err != nil {
		jsonErr := err
		if documents, err = splitYAML(text); err != nil && strings.EqualFold(filepath.Ext(name), ".json") {
			err = jsonErr
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %s", name, strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " "))
	}
	for _, d := range documents {
		var value any
		if err := kjson.Unmarshal(d.json, &value); err != nil {
			return fmt.Errorf("%s: line %d: %w", name, d.line, err)
		}
		if err := collect(value, pools); err != nil {
			return fmt.Errorf("%s: in the document at line %d: %w", name, d.line, err)
		}
	}
	return nil
}

func splitJSON(text []byte) (documents []document, _ error) {
	line, counted := 1, int64(0)
	lineAt := func(offset int64) int {
		line, counted = line+bytes.Count(text[counted:offset], []byte("\n")), offset
		return line
	}
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var raw json.RawMessage
		err := decoder.Decode(&raw)
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if err == nil {
			documents = append(documents, document{lineAt(decoder.InputOffset() - int64(len(raw))), raw})
			continue
		}
		at := int64(len(text))
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			at = max(counted, syntax.Offset-1)
		}
		return nil, fmt.Errorf("line %d: %w", lineAt(at), err)
	}
}

// splitYAML reads the whole stream with one parser, so that an error's line is the file's.
func splitYAML(text []byte) (documents []document, _ error) {
	for decoder := yamlv3.NewDecoder(bytes.NewReader(text)); ; {
		var node yamlv3.Node
		if err := decoder.Decode(&node); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		// Only decoding finds a key that is there twice.
		if err := node.Decode(new(any)); err != nil {
			return nil, err
		}
		// Through Kubernetes' own reader, so that each scalar means what it would to kubectl.
		converted, err := yamlv3.Marshal(&node)
		if err == nil {
			converted, err = yaml.YAMLToJSON(converted)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", node.Content[0].Line, err)
		}
		documents = append(documents, document{node.Content[0].Line, converted})
	}
}

func collect(value any, pools map[string]*nodepool.Pool) error {
	fields, isObject := value.(map[string]any)
	object := &unstructured.Unstructured{Object: fields}
	if strings.HasSuffix(object.GetKind(), "List") {
		value = fields["items"]
	}
	items, isList := value.([]any)
	for _, item := range items {
		if err := collect(item, pools); err != nil {
			return err
		}
	}
	_, templated, _ := unstructured.NestedFieldNoCopy(fields, "spec", "template", "spec", "nodeClassRef")
	switch kind := object.GroupVersionKind(); {
	case !isObject && !isList && value != nil:
		return errors.New("want a Kubernetes object")
	case kind.Kind != nodepool.Kind.Kind && kind.Group == nodepool.Kind.Group && templated:
		return fmt.Errorf("%s has the spec of a NodePool, but its kind is %q", object.GetName(), kind.Kind)
	case kind.Kind != nodepool.Kind.Kind || (kind.Group != nodepool.Kind.Group && object.GetAPIVersion() != ""):
		return nil
	case kind != nodepool.Kind:
		return fmt.Errorf("NodePool %s has apiVersion %q, and only %s is known", object.GetName(), object.GetAPIVersion(), nodepool.Kind.GroupVersion())
	}
	// The API server drops a limit that has no value. Read as 0, it would close the pool.
	limits, _, _ := unstructured.NestedFieldNoCopy(fields, "spec", "limits")
	if amounts, ok := limits.(map[string]any); ok {
		maps.DeleteFunc(amounts, func(_ string, amount any) bool { return amount == nil })
	}
	pool, err := nodepool.Read(object)
	switch earlier := pools[object.GetName()]; {
	case err != nil:
		return err
	case object.GetName() == "" || pool.Spec.Template.Spec.NodeClassRef.Name == "":
		return fmt.Errorf("NodePool %q needs metadata.name and spec.template.spec.nodeClassRef", object.GetName())
	case earlier != nil && !reflect.DeepEqual(earlier.Object["spec"], fields["spec"]):
		return fmt.Errorf("NodePool %s is there twice, with different specs", object.GetName())
	}
	pools[object.GetName()] = pool
	return nil
}
