//go:build linux

package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The colours have enough contrast on both white and black, since an image cannot
// know which page it is on.
const (
	inkColour    = "#768390"
	aheadColour  = "#2f81f7"
	behindColour = "#d9730d"

	chartWidth, plotLeft, plotRight = 760, 230.0, 700.0
	lineHeight                      = 19
)

// chart draws the ratios against the peers as bars from 1×, on a logarithmic scale. It
// returns nil if there are none.
func chart(list []outcome) []byte {
	list = slices.DeleteFunc(slices.Clone(list), func(o outcome) bool {
		return o.failed || o.reference.server.isHermod() || o.reference.server == ceiling || o.reference.server == keeper || !(o.ratio() > 0) || math.IsInf(o.ratio(), 0)
	})
	if len(list) == 0 {
		return nil
	}
	low, high := -1.0, 1.0 // powers of two
	for _, o := range list {
		low, high = min(low, math.Floor(math.Log2(o.ratio()))), max(high, math.Ceil(math.Log2(o.ratio())))
	}
	x := func(ratio float64) float64 {
		return plotLeft + (math.Log2(ratio)-low)/(high-low)*(plotRight-plotLeft)
	}

	var bars bytes.Buffer
	const top = 50
	y, heading := top-8, ""
	for _, o := range list {
		if o.heading != heading {
			heading, y = o.heading, y+lineHeight+8
			fmt.Fprintf(&bars, `<text x="8" y="%d" font-weight="600">%s</text>`+"\n", y, html.EscapeString(o.reference.label))
		}
		y += lineHeight
		colour, from, to := aheadColour, x(1), x(o.ratio())
		if to < from {
			colour, from, to = behindColour, to, from
		}
		fmt.Fprintf(&bars, `<text x="20" y="%d">%s</text>`, y, html.EscapeString(o.barLabel()))
		fmt.Fprintf(&bars, `<rect x="%.1f" y="%d" width="%.1f" height="12" fill="%s"/>`, from, y-10, max(to-from, 1), colour)
		fmt.Fprintf(&bars, `<text x="%.1f" y="%d">%.2f×</text>`+"\n", to+6, y, o.ratio())
	}

	const title = "How many times better Hermod does: deliveries per CPU-second, unless another measure is named"
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="system-ui, sans-serif" font-size="12" fill="%s">`+"\n"+`<title>%s</title>`+"\n"+`<text x="8" y="16" font-size="13">%[4]s</text>`+"\n",
		chartWidth, y+14, inkColour, title)
	for power := low; power <= high; power++ {
		ratio, opacity := math.Exp2(power), 0.2
		if power == 0 {
			opacity = 1
		}
		svg = fmt.Appendf(svg, `<path d="M%.1f %dV%d" stroke="%s" stroke-opacity="%g"/>`, x(ratio), top, y+8, inkColour, opacity)
		svg = fmt.Appendf(svg, `<text x="%.1f" y="%d" text-anchor="middle">%g×</text>`+"\n", x(ratio), top-6, ratio)
	}
	return append(append(svg, bars.Bytes()...), "</svg>\n"...)
}

func (o outcome) barLabel() string {
	label := strings.NewReplacer(",tls", ", TLS", ",ascii", " ASCII", ",utf8", " UTF-8", ",binary", " binary", ",", ", ", "KiB", " KiB").Replace(o.caseName())
	if o.title != perCPUSecond.title {
		label += ", " + o.title
	}
	return label
}
