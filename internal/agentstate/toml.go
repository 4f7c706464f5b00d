package agentstate

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// maxTOML bounds what the cage can have the parser do, which takes long over many keys.
const maxTOML = 1 << 20

// parse reads a file in either format.
func (f *synced) parse(content []byte) (object, error) {
	if !strings.HasSuffix(f.name, ".toml") {
		return parseObject(content)
	}
	table := map[string]any{}
	if len(content) > maxTOML || bytes.Count(content, []byte("["))+bytes.Count(content, []byte("{")) > maxTOML/64 || toml.Unmarshal(content, &table) != nil {
		return nil, errors.New("it is not TOML, or too large")
	}
	content, err := json.Marshal(table)
	if err != nil {
		return nil, err
	}
	return parseObject(content)
}

// encode is the reverse of parse. It drops comments, so it is only for the cage's copy.
func (f *synced) encode(o object) []byte {
	if !strings.HasSuffix(f.name, ".toml") {
		return o.encode()
	}
	var table map[string]any
	var out bytes.Buffer
	d := json.NewDecoder(bytes.NewReader(o.encode()))
	d.UseNumber()
	if d.Decode(&table) != nil || toml.NewEncoder(&out).SetMarshalJSONNumbers(true).Encode(table) != nil {
		return f.onHost
	}
	return out.Bytes()
}
