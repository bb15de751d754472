// Package api holds the library to its promise. promised.txt lists each name of the packages lnet, nid, bench and check,
// and the fields, methods and constants of the types that those expose. A line may be added, but not changed or removed.
//
// apidiff cannot do this: it does not look behind an alias, where many of lnet's types are.
package api

import (
	"flag"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	// These make the test's cached result depend on the packages.
	_ "github.com/lnetd/lnetd/bench"
	_ "github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

const module, promises = "github.com/lnetd/lnetd", "promised.txt"

var (
	packages = []string{module, module + "/nid", module + "/bench", module + "/check"}
	record   = flag.Bool("record", false, "write "+promises+" anew")
)

// load reads the compiler's description of the packages.
func load(t *testing.T) (loaded []*types.Package) {
	list, err := exec.Command("go", append([]string{"list", "-deps", "-export", "-f", "{{.ImportPath}}={{.Export}}"}, packages...)...).Output()
	testnet.Must(t, err)
	files := map[string]string{}
	for line := range strings.FieldsSeq(string(list)) {
		path, file, _ := strings.Cut(line, "=")
		files[path] = file
	}
	reader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	for path := range files {
		if strings.HasPrefix(path, module) { // all of them, since an importer sees only what it uses of another package
			_, err := reader.Import(path)
			testnet.Must(t, err)
		}
	}
	for _, path := range packages {
		p, err := reader.Import(path)
		testnet.Must(t, err)
		loaded = append(loaded, p)
	}
	return loaded
}

// listing is an API, one fact a line.
type listing struct {
	lines   []string
	seen    map[*types.Named]bool
	aliases map[string]string // from a type's own name to the one that programs use
	lnd     *types.Package    // which programs import for the constants of some types
}

var qualifiedName = regexp.MustCompile(`\w+\.\w+`)

func nameOf(o types.Object) string { return o.Pkg().Name() + "." + o.Name() }

func (l *listing) add(words ...string) {
	l.lines = append(l.lines, qualifiedName.ReplaceAllStringFunc(strings.Join(words, " "), func(name string) string {
		if alias, ok := l.aliases[name]; ok {
			return alias
		}
		return name
	}))
}

func unnamed(list *types.Tuple) *types.Tuple {
	var vars []*types.Var
	for v := range list.Variables() {
		vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(vars...)
}

// spell writes a type without the names of parameters, and lists the module's types that it leads to.
func (l *listing) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		l.describe(t)
		for argument := range t.TypeArgs().Types() {
			l.spell(argument)
		}
	case *types.Signature:
		for _, v := range slices.Concat(slices.Collect(t.Params().Variables()), slices.Collect(t.Results().Variables())) {
			l.spell(v.Type())
		}
		return types.TypeString(types.NewSignatureType(nil, nil, nil, unnamed(t.Params()), unnamed(t.Results()), t.Variadic()), (*types.Package).Name)
	case *types.Map:
		l.spell(t.Key())
		l.spell(t.Elem())
	case interface{ Elem() types.Type }:
		l.spell(t.Elem())
	}
	return types.TypeString(t, (*types.Package).Name)
}

// describe lists what programs can do with a type. It leaves out what only this module can use: interfaces of the
// lower packages, such as rdma.Fabric, and what an lnet.Option is made of.
func (l *listing) describe(t *types.Named) {
	p := t.Obj().Pkg()
	if l.seen[t] || p == nil || !strings.HasPrefix(p.Path(), module) || (types.IsInterface(t) && !slices.Contains(packages, p.Path())) {
		return
	}
	l.seen[t] = true
	name := nameOf(t.Obj())
	if fields, isStruct := t.Underlying().(*types.Struct); isStruct {
		l.describeFields(name, fields)
	} else if name != "lnet.Option" {
		l.add("type", name, l.spell(t.Underlying()))
	}
	if types.Comparable(t) {
		l.add("type", name, "is comparable")
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() {
			l.add("method", name, method.Obj().Name(), l.spell(method.Type()))
		}
	}
	if strings.HasPrefix(l.aliases[name], "lnd.") {
		p = l.lnd
	}
	for _, each := range p.Scope().Names() {
		if c, ok := p.Scope().Lookup(each).(*types.Const); ok && c.Exported() && c.Type() == t && !strings.Contains(p.Path(), "/internal/") {
			l.add("const", nameOf(c), name, "=", c.Val().String())
		}
	}
}

func (l *listing) describeFields(name string, s *types.Struct) {
	for field := range s.Fields() {
		if field.Exported() {
			l.add("field", name, field.Name(), l.spell(field.Type()))
		}
	}
}

func exported(loaded []*types.Package) (objects []types.Object) {
	for _, p := range loaded {
		for _, name := range p.Scope().Names() {
			if token.IsExported(name) {
				objects = append(objects, p.Scope().Lookup(name))
			}
		}
	}
	return objects
}

func list(loaded []*types.Package) []string {
	l := &listing{seen: map[*types.Named]bool{}, aliases: map[string]string{}}
	imports := loaded[0].Imports()
	l.lnd = imports[slices.IndexFunc(imports, func(p *types.Package) bool { return p.Name() == "lnd" })]
	for _, o := range exported(append([]*types.Package{l.lnd}, loaded...)) {
		if named, ok := types.Unalias(o.Type()).(*types.Named); ok && isAlias(o) {
			l.aliases[nameOf(named.Obj())] = nameOf(o)
		}
	}
	for _, o := range exported(loaded) {
		spelt := l.spell(o.Type())
		switch o := o.(type) {
		case *types.TypeName:
			l.add("type", nameOf(o))
		case *types.Const:
			l.add("const", nameOf(o), spelt, "=", o.Val().String())
		default:
			l.add("value", nameOf(o), spelt)
		}
	}
	slices.Sort(l.lines)
	return slices.Compact(l.lines)
}

func isAlias(o types.Object) bool {
	name, ok := o.(*types.TypeName)
	return ok && name.IsAlias()
}

func TestTheLibraryKeepsItsPromise(t *testing.T) {
	now := list(load(t))
	if *record {
		testnet.Must(t, os.WriteFile(promises, []byte(strings.Join(now, "\n")+"\n"), 0o644))
	}
	text, err := os.ReadFile(promises)
	testnet.Must(t, err)
	promised := strings.Split(strings.TrimSpace(string(text)), "\n")
	for _, line := range promised {
		if !slices.Contains(now, line) {
			t.Errorf("this is gone, which breaks programs: %s", line)
		}
	}
	for _, line := range now {
		if !slices.Contains(promised, line) {
			t.Errorf("this is new; if programs are to rely on it, run 'make api-baseline': %s", line)
		}
	}
}
