package mcp

import (
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

func TestReplaceAndInsert(t *testing.T) {
	replace := func(content, old, fresh string, all bool) string {
		return outcome(replacement{Old: &old, New: &fresh, All: all}.apply(content))
	}
	for i, c := range [][2]string{
		{replace("a\xffb", "b", "", false), "a\xff"},
		{replace("aaa", "aa", "b", false), "error: old_text occurs 2 times"},
		{replace("a", "", "b", true), "error: a replacement needs"},
		{replace("a\r\nb\r\n", "a\r\nb", "c\nd", false), "c\r\nd\r\n"},
		{replace("a\r\nb\n", "b\n", "c\n", false), "a\r\nc\n"},
		{replace(strings.Repeat("a", 5000), "a", strings.Repeat("b", 5000), true), "error: the file would be larger"},
		{outcome(insert("", 0, "a")), "a\n"},
		{outcome(insert("a", 1, "b")), "a\nb"},
		{outcome(insert("a\r\nc\r\n", 1, "b")), "a\r\nb\r\nc\r\n"},
		{outcome(insert("a\n", 2, "b")), "error: line is from 0 to 1"},
	} {
		if c[0] != c[1] && (!strings.HasPrefix(c[1], "error") || !strings.HasPrefix(c[0], c[1])) {
			t.Errorf("case %d: got %.100q, want %q", i, c[0], c[1])
		}
	}
}

func outcome(text string, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return text
}

func TestAPageIsBounded(t *testing.T) {
	for _, text := range []string{strings.Repeat("é", maxText) + "\nend", strings.Repeat(strings.Repeat("x", 999)+"\n", 100)} {
		if got := page(strings.Lines(text), viewArgs{}, true); len(got) > maxText+200 || !strings.Contains(got, "go on with start_line") {
			t.Errorf("a page of %d bytes ends with %q", len(got), got[len(got)-100:])
		}
	}
	if whole := strings.Repeat("x", maxText); clipped(whole) != whole || !strings.Contains(clipped(whole+"x"), "1 bytes left out") {
		t.Error("the cut is not at the limit")
	}
}

func FuzzExpand(f *testing.F) {
	getenv := func(name string) (string, bool) { return "${B}", name == "A" }
	const text, want = "$A ${A} ${1} ${A:-x} ${C} ${", "$A ${B} ${1} ${A:-x} ${B} ${"
	if got, missing := expand(text, getenv); got != want || missing != "C" {
		f.Errorf("got %q without %q", got, missing)
	}
	f.Add(text)
	f.Fuzz(func(t *testing.T, text string) {
		if got, _ := expand(text, func(name string) (string, bool) { return "${" + name + "}", true }); got != text {
			t.Errorf("%q became %q", text, got)
		}
	})
}

func TestToolsFollowTheirServer(t *testing.T) {
	b := &toolbox{front: newServer("", "")}
	var said []string
	list := func(server string, tools ...*sdk.Tool) {
		b.replace(server, tools, func(tool string) (string, sdk.ToolHandler) {
			return server + "__" + tool, handler[struct{}](nil, nil)
		}, func(text string) { said = append(said, text) })
	}
	tool := func(name string) *sdk.Tool { return &sdk.Tool{Name: name, InputSchema: schema("", object{})} }
	list("a", tool("b__c"), tool("old"), &sdk.Tool{Name: "bad"})
	list("a__b", tool("c"), tool("d"))
	list("a", tool("b__c"), tool("new"))

	near, far := sdk.NewInMemoryTransports()
	if _, err := b.front.Connect(t.Context(), far, nil); err != nil {
		t.Fatal(err)
	}
	client, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), near, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	var names []string
	for tool, err := range client.Tools(t.Context(), nil) {
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, tool.Name)
	}
	if !slices.Equal(names, []string{"a__b__c", "a__b__d", "a__new"}) || b.offered["a__b__c"].server != "a" || len(said) != 2 {
		t.Errorf("the tools are %q, and the user heard %q", names, said)
	}
}
