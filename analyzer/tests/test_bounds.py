"""A bound never refuses a call that stays in the memory that its caller gave."""

from bulkhead_policy import ranges

TYPES = """
struct port { u8 address[6]; u16 id; };
struct nested { struct port first; u32 more; };
struct old_list { u32 count; struct port ports[1]; };
struct old_words { u64 count; u32 words[1]; };
struct old_rows { u64 count; u8 rows[1][16]; };
struct list { u32 count; struct port ports[]; };
struct padded { u64 cookie; u8 kind; u8 data[]; };
struct wrapper { u64 cookie; struct old_list list; };
struct framed { u64 cookie; struct { u8 tag[4]; u8 rest[]; } frame; };
struct marked { u64 cookie; u8 start[0]; u8 name[8]; u64 counters[4]; };
union either { u8 brief[4]; struct { u8 kind; u8 text[1]; } full; };
struct choice { u64 cookie; union { struct { u16 pair[2]; } s; struct { u16 open[1]; } t; }; };
struct fixed { u32 count; struct port ports[4]; u8 name[12]; u32 end; };
"""


def bounds(policy):
    return {
        f"{row['function']} {row['value']}": ranges.describe(row["ranges"])
        for row in policy.query("checks")
        if row["origin"] == "bound"
    }


def test_a_pointer_to_a_struct_may_lead_to_many(analyse_each):
    source = """
    extern struct port unsized[];
    struct holder { int id; struct port *ports; };
    void clear(struct port *p, u32 n) { memset(p, 0, n * sizeof *p); }
    void copy(struct port *to, struct port *from, size_t n) { memcpy(to, from, n); }
    void deeper(struct nested *p, size_t n) { memset(p, 0, n); }
    void from_second(struct port *p, size_t n) { memset(p + 1, 0, n); }
    void loaded(struct holder *h, size_t n) { memset(h->ports, 0, n); }
    void rows(struct port (*p)[4], size_t n) { memset(*p, 0, n); }
    void elsewhere(size_t n) { memset(unsized, 0, n); }
    void skipping(struct port *p, size_t n) { memset((u8 *)p + 2, 0, n); }
    u8 byte(struct port *p, u32 i) { return ((u8 *)p)[i]; }
    u16 word(struct nested *p, u32 i) { return ((u16 *)p)[i]; }
    u16 element(struct port *p, u32 i) { return p[i].id; }
    """
    policy = analyse_each(TYPES, m=source)
    assert bounds(policy) == {}
    assert policy.query("findings") == []


def test_flexible_and_one_element_arrays_have_no_end(analyse_each):
    source = """
    extern struct list theirs;
    struct list ours = {2, {{{1}, 1}, {{2}, 2}}};
    void old(struct old_list *l, size_t n) { memset(l->ports, 0, n); }
    void words(struct old_words *l, size_t n) { memset(l->words, 0, n); }
    void rows(struct old_rows *l, size_t n) { memset(l->rows, 0, n); }
    u8 bytes(struct old_words *l, u32 i) { return ((u8 *)l->words)[i]; }
    u16 element(struct old_list *l, u32 i) { return l->ports[i].id; }
    void flexible(struct list *l, size_t n) { memset(l->ports, 0, n); }
    void in_padding(struct padded *p, size_t n) { memset(p->data, 0, n); }
    void wrapped(struct wrapper *w, size_t n) { memset(w->list.ports, 0, n); }
    void framed(struct framed *f, size_t n) { memset(&f->frame, 0, n); }
    void marked(struct marked *m, size_t n) { memset(m->start, 0, n); }
    void declared(size_t n) { memset(&theirs, 0, n); }
    void initialised(size_t n) { memset(&ours, 0, n); }
    """
    assert bounds(analyse_each(TYPES, m=source)) == {}


def test_an_array_in_a_union_does_not_bound_the_other_members(analyse_each):
    source = """
    void text(union either *e, size_t n) { memset(e->full.text, 0, n); }
    u8 letter(union either *e, u32 i) { return e->full.text[i]; }
    void whole(union either *e, size_t n) { memset(e, 0, n); }
    void open(struct choice *c, size_t n) { memset(c->t.open, 0, n); }
    u16 one(struct choice *c, u32 i) { return c->t.open[i]; }
    """
    assert bounds(analyse_each(TYPES, m=source)) == {}


def test_an_array_of_structs_ends_at_its_last_element(analyse_each):
    source = """
    struct port table[8];
    struct nested single;
    void member(struct fixed *f, u32 n) { memset(f->ports, 0, n * sizeof *f->ports); }
    void name(struct fixed *f, size_t n) { memset(f->name, 0, n); }
    u16 element(struct fixed *f, u32 i) { return f->ports[i].id; }
    void global(size_t n) { memset(table, 0, n); }
    void variable(size_t n) { memset(&single, 0, n); }
    """
    assert bounds(analyse_each(TYPES, m=source)) == {
        "member arg1": "0..4",
        "name arg1": "0..12",
        "element arg1": "0..3",
        "global arg0": "0..64",
        "variable arg0": "0..12",
    }


def test_a_leading_array_that_the_code_names_keeps_its_bound(analyse):
    source = """
    void address(struct port *p, size_t n) { memset(p->address, 0, n); }
    u8 byte(struct port *p, u32 i) { return p->address[i]; }
    """
    assert bounds(analyse(TYPES, m=source)) == {"address arg1": "0..6", "byte arg1": "0..5"}
