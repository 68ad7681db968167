package mercuryconf

import (
	"fmt"
	"slices"
)

// Config is what the files say.
type Config struct {
	// Listen holds the listen URLs, as written.
	Listen []string
	// AllowOrigin holds the origin patterns. Nil means no check; an empty list
	// refuses everyone.
	AllowOrigin []string
	// Files names the files that were read, in order.
	Files []string
	// Warnings are sentences for the operator about what had no effect.
	Warnings []string
}

// Load reads the base file and then the mode file, both from the first
// directory that has either. To find neither is an error only if s.File is set.
func Load(s Search) (Config, error) {
	var config Config
	if err := config.find(s); err != nil {
		return Config{}, err
	}
	var current *section
	for _, path := range config.Files {
		next, warnings, err := readSection(path)
		if err != nil {
			return Config{}, err
		}
		config.Warnings = append(config.Warnings, warnings...)
		if next == nil {
			continue
		}
		if current != nil {
			if current.allowOrigin != nil && !slices.Contains(next.keys, allowOriginKey) {
				return Config{}, fmt.Errorf("%s: its broker section replaces the whole one in %s, so allow_origin is dropped; "+
					"repeat it here, or write allow_origin => undef if no origin is to be checked", path, config.Files[0])
			}
			for _, key := range current.keysMissingFrom(next) {
				config.warnf("%s: its broker section replaces the whole one in %s, so %s is dropped; repeat it here to keep it",
					path, config.Files[0], key)
			}
		}
		current = next
	}
	if current != nil {
		config.Listen, config.AllowOrigin = current.listen, current.allowOrigin
	}
	return config, nil
}

func (c *Config) warnf(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}
