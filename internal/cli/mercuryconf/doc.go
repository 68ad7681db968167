// Package mercuryconf finds and reads Mercury's configuration files.
//
// The files are Perl, but are never run: this package reads the part of Perl
// that spells out data, and refuses the rest with a line number. Whatever it
// cannot be sure of is a warning, or an error if it could leave the origin check
// off.
//
// # Which files are read
//
// Hermod reads mercury.conf and then the mode file, mercury.MODE.conf. Either may be absent.
//
//   - MODE is the first that is set of -m, HERMOD_MODE, MOJO_MODE and PLACK_ENV, or else development.
//   - Both files come from the home (--home, HERMOD_HOME, MOJO_HOME) if it has either, or else from the working
//     directory. Files that are passed over are named in a warning. A home that does not exist stops the start.
//   - MOJO_CONFIG=x.conf changes the names to x.conf and x.MODE.conf. A relative name is searched for in the same
//     way. If neither file exists, the broker does not start.
//   - A broker hash in the mode file replaces the base file's. If that would drop allow_origin, the broker does
//     not start: repeat it there, or write allow_origin => undef. A dropped listen gets a warning.
//
// --log-level info shows which files were read.
//
// An allow_origin that is misspelt or in another place stops the start, since it would check nothing. Any other
// unknown or misplaced key is ignored with a warning. Of a repeated key the last counts, also with a warning.
//
// An allow_origin that is empty text, 0 or undef counts as no list, with a warning.
//
// # Syntax
//
//   - Strings: '…', "…", and q, qq and qw with any delimiter; bare words before =>
//   - Escapes in "…": \n, \t and the like, \x41, \x{263A}, \101, \o{101}, \N{U+E9}, \cI, \$, \@
//   - Other values: numbers, undef, […], {…}, +{…}, (…)
//   - Separators: => or ,; trailing commas; a final ;
//   - Around the hash: use or no with strict, warnings, utf8 or a Perl version; return; __END__ or __DATA__
//   - Comments: # and POD
//   - Encoding: UTF-8 with or without a byte order mark, or UTF-16 with one; any line ends
//   - Size: 1 MiB, and 64 levels of brackets
//
// A list without its brackets, as in allow_origin => qw(a.test b.test), keeps only its first value, as in Perl,
// and gets a warning. If the spare value would turn a later key into a value, the file is refused.
package mercuryconf
