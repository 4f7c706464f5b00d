//go:build linux

package credentials

import (
	"archive/zip"
	"io"
	"strings"
	"testing"
)

func zipped(files map[string]string) string {
	var b strings.Builder
	w := zip.NewWriter(&b)
	for name, content := range files {
		f, _ := w.Create(name)
		_, _ = io.WriteString(f, content)
	}
	_ = w.Close()
	return b.String()
}

func TestNPM(t *testing.T) {
	w := newWorld(t, "full", "npm tar")
	w.write(".npmrc", "@acme:registry=https://npm.example.test/r/\n//npm.example.test/r/:_authToken=SECRET\n")
	w.write("project/package.json", `{"name":"@acme/app","version":"1.0.0"}`)
	w.write("package/package.json", `{"name":"@acme/lib","version":"1.0.0"}`)
	w.answer("/r/lib.tgz", w.run("tar", "czC", w.home, "package"))
	w.answer("/r/{name}", `{"name":"@acme/lib","dist-tags":{"latest":"1.0.0"},
		"versions":{"1.0.0":{"name":"@acme/lib","version":"1.0.0","dist":{"tarball":"https://npm.example.test/r/lib.tgz"}}}}`)
	w.env = append(w.env, "npm_config_fetch_retries=0", "npm_config_audit=false", "npm_config_update_notifier=false")
	// The second command asks what `npm publish` would.
	out := w.caged("--credential npm", `npm install @acme/lib; cat node_modules/@acme/lib/package.json
		node -e 'fetch("https://npm.example.test/r/@acme%2fapp", {method: "PUT", body: "{}"}).then(r => r.text()).then(console.log)'`)
	w.has(out, `{"name":"@acme/lib"`, "belay refused PUT npm.example.test/r/@acme%2Fapp")
	w.sawOnly("GET npm.example.test/r/@acme%2Flib with", "GET npm.example.test/r/lib.tgz with")
}

func TestPip(t *testing.T) {
	w := newWorld(t, "landlock", "python3 curl")
	const wheel = "/r/files/lib-1.0-py3-none-any.whl"
	w.answer("/r/simple/lib/", `<!DOCTYPE html><a href="`+wheel+`">lib</a>`)
	w.answer(wheel, zipped(map[string]string{
		"lib-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: lib\nVersion: 1.0\n",
		"lib-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	}))
	w.env = append(w.env, "PIP_INDEX_URL=https://me:"+w.secret+"@pypi.example.test/r/simple", "PIP_DISABLE_PIP_VERSION_CHECK=1", "PIP_CONFIG_FILE=/dev/null")
	// pip runs from the wheel that venv would install, which saves that.
	out := w.caged("--credential pypi", `pip=$(python3 -c 'import ensurepip, glob
print((glob.glob(ensurepip.__path__[0] + "/_bundled/pip*") + glob.glob("/usr/share/python*-wheels/pip*"))[0])')
		python3 "$pip/pip" download lib; curl -sS -d a https://pypi.example.test/r/`)
	w.has(out, "Successfully downloaded lib", "belay refused POST")
	w.sawOnly("GET pypi.example.test"+wheel+" with", "GET pypi.example.test/r/simple/lib/ with")
}

func TestGoModules(t *testing.T) {
	inTiers(t, "go", func(w *world) {
		const at, mod = "/example.test/lib/@v/v1.0.0", "module example.test/lib\n"
		w.answer(at+".info", `{"Version":"v1.0.0"}`)
		w.answer(at+".mod", mod)
		w.answer(at+".zip", zipped(map[string]string{"example.test/lib@v1.0.0/go.mod": mod}))
		w.write(".config/go/telemetry/mode", "off")
		w.env = append(w.env, "GOPROXY=https://me:"+w.secret+"@go.example.test", "GOSUMDB=off", "GOTOOLCHAIN=local")
		w.has(w.caged("--credential go", "go mod download -json example.test/lib@v1.0.0"), `"Sum": "h1:`)
		w.sawOnly("GET go.example.test"+at+".info with", "GET go.example.test"+at+".mod with", "GET go.example.test"+at+".zip with")
	})
}
