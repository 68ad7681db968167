package cli

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

var (
	flagRow       = regexp.MustCompile("(?m)^\\| (`-.*?) \\| (.*?) \\| (.*?) \\|")
	statedDefault = regexp.MustCompile(`[Dd]efault (?:is )?(http://[\d.:]+\d|\d\w*|[a-z]+[,)])`)
	quotedName    = regexp.MustCompile("`(--[a-z-]+|(?:HERMOD|MOJO|PLACK)_[A-Z_]+)[` =]")
)

// reference returns the page of flags, the commands, and the variables that a broker reads as it starts.
func reference(t *testing.T) (page string, all []*kong.Node, variables []string) {
	text, err := os.ReadFile("../../docs/configuration.md")
	must(t, err)
	all, variables = vocabulary(t)
	return string(text), all, variables
}

// sectionsOf gives each command the part of the page whose heading names it.
func sectionsOf(page string, command *kong.Node) (text string) {
	for section := range strings.SplitSeq(page, "\n## ") {
		heading, _, _ := strings.Cut(section, "\n")
		if strings.Contains(heading, "`hermod "+command.Name+"`") || heading == "Flags" && command.Name == "broker" {
			text += section
		}
	}
	return text
}

// defaultOf also knows the defaults that kong does not apply, since a file or one of Mercury's variables comes first.
func defaultOf(t *testing.T, flag *kong.Flag) string {
	switch flag.Name {
	case "listen":
		s, _ := settled(t, "broker")
		return s.listen[0].String()
	case "mode":
		s, _ := settled(t, "broker")
		return s.mode
	case "keep-alive", "max-message", "nats-prefix", "retain", "retain-bytes":
		return flag.PlaceHolder
	}
	return flag.Default
}

func variableCell(flag *kong.Flag) string {
	if variablesFor(flag) == nil {
		return "none"
	}
	return "`" + variableFor(flag) + "`"
}

func TestEachFlagHasItsRowInTheReference(t *testing.T) {
	page, all, _ := reference(t)
	for _, command := range all {
		section := sectionsOf(page, command)
		rows := flagRow.FindAllStringSubmatch(section, -1)
		for _, flag := range command.Flags {
			names := "`--" + flag.Name
			if flag.Short != 0 {
				names = "`-" + string(flag.Short) + "`, " + names
			}
			if flag.IsBool() {
				names += "`"
			} else {
				names += " "
			}
			want := defaultOf(t, flag)
			if stated := statedDefault.FindStringSubmatch(flag.Help); stated != nil && strings.TrimRight(stated[1], ",)") != want {
				t.Errorf("the help of %s --%s says %q, but the default is %q", command.Name, flag.Name, stated[0], want)
			}
			at := slices.IndexFunc(rows, func(row []string) bool { return strings.HasPrefix(row[1], names) })
			if at < 0 {
				if !strings.Contains(section, "`--"+flag.Name+"`") || !sharesFlag(all, command, flag) {
					t.Errorf("the section of hermod %s has no row that starts with %s", command.Name, names)
				}
				continue
			}
			variable, given := rows[at][2], rows[at][3]
			if variable != variableCell(flag) {
				t.Errorf("the row of --%s has %s in place of %s", flag.Name, variable, variableCell(flag))
			}
			// Words such as "none" stand for no default, and code for a value.
			if want != "" && given != "`"+want+"`" || want == "" && strings.HasPrefix(given, "`") || flag.Required != (given == "required") {
				t.Errorf("the row of --%s gives the default %s, but it is %s", flag.Name, given, cmp.Or(want, "not a value"))
			}
		}
	}
}

// sharesFlag reports whether an earlier command has the same flag, whose row then serves both.
func sharesFlag(all []*kong.Node, command *kong.Node, flag *kong.Flag) bool {
	return slices.ContainsFunc(all[:slices.Index(all, command)], func(other *kong.Node) bool {
		return slices.ContainsFunc(other.Flags, func(f *kong.Flag) bool { return f.Name == flag.Name && f.Default == flag.Default })
	})
}

func TestTheReferenceHasEveryNameAndNoOther(t *testing.T) {
	page, all, names := reference(t)
	owned := map[string]bool{}
	for _, command := range all {
		names = append(names, "hermod "+command.Name)
		for _, flag := range command.Flags {
			names = append(append(names, "--"+flag.Name), variablesFor(flag)...)
			for _, row := range flagRow.FindAllStringSubmatch(sectionsOf(page, command), -1) {
				owned[row[0]] = owned[row[0]] || row[2] == variableCell(flag) && strings.Contains(row[1], "`--"+flag.Name)
			}
		}
	}
	for _, name := range names {
		if !regexp.MustCompile("`" + name + "[` ]").MatchString(page) {
			t.Errorf("%s is not documented", name)
		}
	}
	for _, row := range flagRow.FindAllString(page, -1) {
		if !owned[row] {
			t.Errorf("no command of its section has the flag of the row %s", row)
		}
	}
	read := regexp.MustCompile(`(?m)^.*\| Ignored \|$`).ReplaceAllString(page, "")
	for _, match := range quotedName.FindAllStringSubmatch(read, -1) {
		if name := match[1]; !slices.Contains(names, name) && name != "--help" {
			t.Errorf("%s is documented but does not exist", name)
		}
	}
}
