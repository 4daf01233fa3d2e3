package record

// InferredReuse is the name of Reuse among what a record has inferred.
const InferredReuse = "reuse"

// Reuse splits a prompt's tokens by what the engine's prefix cache did for them. docs/api.md defines the parts.
type Reuse struct {
	Cached      int `json:"cached"`
	New         int `json:"new"`
	Changed     int `json:"changed"`
	Evicted     int `json:"evicted"`
	Unexplained int `json:"unexplained"`
	// Elsewhere was in another replica's cache. Only a reader of several replicas' records knows it.
	Elsewhere int `json:"elsewhere,omitempty"`

	ChangedAt *Change `json:"changed_at,omitempty"`
	Repeats   *Repeat `json:"repeats,omitempty"`
}

// Resent stands in for Reuse where nothing shows whether the engine has a prefix cache. Tokens is the prompt's start that was sent before.
type Resent struct {
	Tokens    int     `json:"tokens"`
	Changed   int     `json:"changed"`
	ChangedAt *Change `json:"changed_at,omitempty"`
}

// Change is where a prompt stops matching an earlier one, whose timing id is Like.
type Change struct {
	Part string `json:"part"` // such as tools or messages[0]
	Role string `json:"role,omitempty"`
	Byte int    `json:"byte"`
	Like string `json:"like,omitempty"`
}

// Repeat says that a prompt's first tokens are those of an earlier request's prompt and reply, cached or not. No other has more of them.
type Repeat struct {
	ID     string `json:"id,omitempty"`
	Tokens int    `json:"tokens"`
}

// Fate is what became of some of a prompt's tokens.
type Fate int

// The fates. All but the first were computed.
const (
	Cached Fate = iota
	New
	Changed
	Evicted
	UnexplainedMiss
	Elsewhere
	FateCount
)

func (f Fate) String() string {
	return [...]string{"cached", "new", "changed", "evicted", "unexplained", "elsewhere"}[f]
}

// Values returns the tokens of each fate.
func (r *Reuse) Values() [FateCount]int {
	return [...]int{r.Cached, r.New, r.Changed, r.Evicted, r.Unexplained, r.Elsewhere}
}
