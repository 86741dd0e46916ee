package tinyprog

// Condition compares two values.
type Condition struct {
	a, b     Value
	relation relation
}

// Equal is a == b.
func Equal(a, b Value) Condition { return Condition{a, b, equal} }

// Less is a < b.
func Less(a, b Value) Condition { return Condition{a, b, less} }

// Not is the opposite of c.
func Not(c Condition) Condition {
	c.relation = map[relation]relation{equal: unequal, unequal: equal, less: notLess, notLess: less}[c.relation]
	return c
}

// Block is a stretch of code that can be left early.
type Block struct {
	p *Program
	// exits are the jumps that lead to its end.
	exits []int
}

// LeaveIf goes on after the block if the condition holds.
func (b *Block) LeaveIf(c Condition) {
	b.p.operands(c.a, c.b)
	b.exits = append(b.exits, b.p.cpu.jump(c.relation))
}

// Block runs body once.
func (p *Program) Block(body func(*Block)) {
	b := &Block{p: p}
	body(b)
	for _, exit := range b.exits {
		p.cpu.aim(exit, len(p.cpu.code()))
	}
}

// Loop repeats body until that leaves.
func (p *Program) Loop(body func(*Block)) {
	p.Block(func(b *Block) {
		top := len(p.cpu.code())
		body(b)
		// Any value equals itself.
		p.operands(Const(0), Const(0))
		p.cpu.aim(p.cpu.jump(equal), top)
	})
}

// If runs body if the condition holds.
func (p *Program) If(c Condition, body func()) {
	p.Block(func(b *Block) {
		b.LeaveIf(Not(c))
		body()
	})
}

// For runs body for each i from start up to, but not including, end.
func (p *Program) For(start, end Value, body func(i Var, loop *Block)) {
	i := p.Var(start)
	p.Loop(func(loop *Block) {
		loop.LeaveIf(Not(Less(i, end)))
		body(i, loop)
		p.Set(i, p.Add(i, Const(1)))
	})
}

// SameBytes compares two stretches of memory.
func (p *Program) SameBytes(a, b Value, size Const) Condition {
	differences := p.Var(Const(0))
	p.For(Const(0), size, func(i Var, loop *Block) {
		p.Set(differences, p.Xor(p.Load(Uint8, p.Add(a, i)), p.Load(Uint8, p.Add(b, i))))
		loop.LeaveIf(Not(Equal(differences, Const(0))))
	})
	return Equal(differences, Const(0))
}
