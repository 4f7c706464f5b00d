package review

import (
	"context"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"
)

const (
	// followEvery is how often the history is read again.
	followEvery = 500 * time.Millisecond
	// fillAfter keeps a key that is held down from starting a diff for each row that it passes.
	fillAfter = 25 * time.Millisecond
	// drawEvery is how often a page is drawn while it grows.
	drawEvery = 50 * time.Millisecond
)

type model struct {
	source        Source
	width, height int

	all, rows []Row // rows are those of all that are shown
	everyStep bool
	at, top   int

	page *pager
	// shown is the row that page is of.
	shown   Row
	cancel  context.CancelFunc
	filling bool
	// reading gives the page the keys, and the whole screen.
	reading bool

	dialog *dialog
	typing bool
	query  string
	// status stands in the last line until the next key.
	status string
}

// A pager is a page, and how far it is scrolled.
type pager struct {
	*Page
	top, left int
}

func pagerOf(text string) *pager {
	p := &pager{Page: new(Page)}
	p.Say(Plain, text)
	return p
}

// A dialog covers the screen with a preview, a result or the keys.
type dialog struct {
	*pager
	title string
	// args is the command that a yes carries out, if any.
	args []string
	busy bool
	// changing is set while files are being written.
	changing bool
}

type (
	listed struct {
		rows []Row
		err  error
	}
	filled   struct{ page *pager }
	growing  struct{ page *pager }
	answered struct {
		to     *dialog
		output string
		ok     bool
	}
)

// Show has the terminal until the user leaves.
func Show(source Source) error {
	rows, err := source.Rows()
	if err != nil {
		return err
	}
	m := &model{source: source, page: pagerOf(""), cancel: func() {}, width: 80, height: 24}
	defer func() { m.cancel() }()
	m.setRows(rows)
	_, err = tea.NewProgram(m).Run()
	return err
}

func (m *model) Init() tea.Cmd { return tea.Batch(m.follow(), m.fill()) }

func (m *model) follow() tea.Cmd {
	return tea.Tick(followEvery, func(time.Time) tea.Msg {
		rows, err := m.source.Rows()
		return listed{rows, err}
	})
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmd tea.Cmd
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		m.status = ""
		cmd = m.press(msg)
	case tea.PasteMsg:
		if m.typing {
			m.query += msg.Content
		}
	case listed:
		if cmd = m.follow(); msg.err != nil {
			m.status = msg.err.Error()
		} else if msg.rows != nil {
			m.setRows(msg.rows)
		}
	case filled:
		m.filling = m.filling && msg.page != m.page
	case growing:
		if m.filling && msg.page == m.page {
			cmd = redraw(m.page)
		}
	case answered:
		d := msg.to
		if d.pager, d.busy = pagerOf(Wrap(msg.output, m.width, m.source.Escape)), false; !msg.ok || d.changing {
			d.args, d.changing = nil, false
		}
	}
	m.top = max(min(m.top, m.at, len(m.rows)-m.listHeight()), m.at-m.listHeight()+1, 0)
	return m, tea.Batch(cmd, m.fill())
}

func (m *model) row() Row {
	if m.at < len(m.rows) {
		return m.rows[m.at]
	}
	return Row{}
}

// setRows keeps the cursor on its row. At the end of the list it stays at the end, unless
// the user is busy with that row.
func (m *model) setRows(all []Row) {
	old := m.row().Key
	follows := m.at >= len(m.rows)-1 && !m.reading && m.dialog == nil && !m.typing
	m.all, m.rows = all, nil
	for _, r := range all {
		if r.Key == old {
			m.at = len(m.rows)
		}
		if m.everyStep || !r.Quiet {
			m.rows = append(m.rows, r)
		}
	}
	if last := max(len(m.rows)-1, 0); follows || m.at > last {
		m.at = last
	}
}

// fill starts on the page of the cursor's row, unless that is the one shown.
func (m *model) fill() tea.Cmd {
	row := m.row()
	if row.Key == m.shown.Key && (row.Version == m.shown.Version || m.reading) {
		return nil
	}
	m.cancel()
	ctx, cancel := context.WithCancel(context.Background())
	page := pagerOf("")
	m.page, m.shown, m.cancel, m.filling = page, row, cancel, true
	return tea.Batch(redraw(page), func() tea.Msg {
		select {
		case <-ctx.Done():
		case <-time.After(fillAfter):
			if err := m.source.Fill(ctx, row, page.Page); err != nil {
				page.Say(Alarm, err.Error())
			}
		}
		return filled{page}
	})
}

func redraw(page *pager) tea.Cmd {
	return tea.Tick(drawEvery, func(time.Time) tea.Msg { return growing{page} })
}

// preview shows what an action would do.
func (m *model) preview(action Action) tea.Cmd {
	file, _, _ := m.page.fileAt(m.page.top)
	args, err := m.source.Command(action, m.row(), file.path)
	if err != nil {
		m.status = err.Error()
		return nil
	}
	m.dialog = &dialog{pager: pagerOf(""), title: "belay", args: args}
	for _, arg := range args {
		m.dialog.title += " " + arg
	}
	return m.carryOut(true)
}

func (m *model) carryOut(dry bool) tea.Cmd {
	d, args := m.dialog, slices.Clone(m.dialog.args)
	d.busy, d.changing = true, !dry
	return func() tea.Msg {
		output, ok := m.source.Do(args, dry)
		return answered{d, output, ok}
	}
}
