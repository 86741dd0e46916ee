package bench

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// bar is a row of the chart: a heading, or a contender's time.
type bar struct {
	label string
	wall  time.Duration
}

var bars []bar

// addToChart draws all the groups that have run so far.
func (l *lab) addToChart(title string, contenders []contender, results []sample) {
	bars = append(bars, bar{label: title})
	for i, c := range contenders {
		bars = append(bars, bar{c.name, results[i].wall})
	}
	if *chartFile == "" {
		return
	}
	const row, left, width = 22, 160, 420.0
	var longest time.Duration
	for _, b := range bars {
		longest = max(longest, b.wall)
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="650" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="10" y="20">Seconds from a registry to a flushed Debian root; shorter is better</text>
`, row*(len(bars)+2))
	for i, b := range bars {
		y, length, colour := row*(i+2), width*ratio(b.wall, longest), "#aab"
		if b.wall == 0 {
			fmt.Fprintf(&svg, `<text x="10" y="%d" font-weight="bold">%s</text>`+"\n", y+2, b.label)
			continue
		}
		if b.label == "osupgrade" {
			colour = "#16a"
		}
		fmt.Fprintf(&svg, `<text x="20" y="%d">%s</text><rect x="%d" y="%d" width="%.0f" height="16" fill="%s"/><text x="%.0f" y="%[1]d">%.1[8]f</text>`+"\n",
			y, b.label, left, y-13, length, colour, left+length+6, b.wall.Seconds())
	}
	check(l, os.WriteFile(*chartFile, []byte(svg.String()+"</svg>\n"), 0o644))
}
