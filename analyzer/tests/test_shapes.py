"""Shapes of data that drivers use, each of which must end in a row that the monitor can apply."""

import msgspec
import pytest

from bulkhead_policy import oracle

MAKE = "void *make(long n) {{ struct {0} *p = kmalloc(sizeof(*p) + n, 0); return p; }}"


def located(policy, source="a"):
    """Return the rows that lead to memory. Nothing else may be left but a blind spot."""
    policy = policy._content
    assert oracle.gaps(policy) == []
    lost = oracle.unlocated(policy.objects, policy.writes)
    rows = (row for row in policy.writes if row.compartment == source and row not in lost)
    return {(row.object, row.field) for row in rows if not row.object.startswith("*")}


def spots(policy, source="a"):
    kinds = ("unlocated-write", "untyped-write")
    rows = policy.query("blind-spots", source=source)
    return [(row["kind"], row["subject"]) for row in rows if row["kind"] in kinds]


@pytest.mark.parametrize(
    ("members", "store", "field"),
    [
        ("u8 byte; u16 word; u8 block[34];", "m->block[n] = 1", "block"),
        ("u8 block[34]; u64 wide;", "m->block[n + 1] = 1", "block"),
        (
            "u32 code; struct { u16 length; u8 text[30]; } reply;",
            "m->reply.text[n] = 1",
            "reply.text",
        ),
        ("u64 wide; u32 words[8];", "memset(m->words, 0, n)", "words"),
    ],
)
def test_an_array_in_a_union_is_written_to_its_end(analyse_each, members, store, field):
    policy = analyse_each(
        f"struct message {{ long id; union {{ {members} }}; }};",
        core=MAKE.format("message"),
        a=f"void f(struct message *m, long n) {{ {store}; }}",
    )
    (row,) = policy.query("writes", source="a")
    assert (row["object"], row["field"]) == ("struct message", field)
    assert row["size"] >= 30 and located(policy)


@pytest.mark.parametrize("last", ["u32 slots[]", "u32 slots[0]", "u32 slots[1]"])
@pytest.mark.parametrize("store", ["r->slots[n] = 1", "r->slots[5] = 1", "memset(r->slots, 0, n)"])
def test_a_last_array_that_is_allocated_longer_has_no_end(analyse_each, last, store):
    policy = analyse_each(
        f"struct ring {{ u32 head, tail; {last}; }};",
        core=MAKE.format("ring"),
        a=f"void f(struct ring *r, long n) {{ {store}; }}",
    )
    rows = policy.query("writes", source="a")
    assert [row for row in rows if row["size"] is None and row["field"] in ("slots", None)]
    assert all(row["offset"] >= 8 or row["object"] == "tail of struct ring" for row in rows)
    assert located(policy) and not spots(policy)


@pytest.mark.parametrize(
    ("members", "store", "field"),
    [
        ("char name[16]; long secret;", "t->name[n] = 1", "name"),
        ("struct { u16 map[8]; } first; long secret;", "t->first.map[n] = 1", "first.map"),
        ("u64 bits[4]; long secret;", "set_bit(n, t->bits)", "bits"),
    ],
)
def test_a_leading_array_is_not_its_struct(analyse_each, members, store, field):
    policy = analyse_each(
        f"struct table {{ {members} }};",
        core=MAKE.format("table"),
        a=f"void f(struct table *t, long n) {{ {store}; }}",
    )
    assert located(policy) == {("struct table", field)}


@pytest.mark.parametrize(
    ("last", "state"),
    [
        ("", "(void *)(host + 1)"),
        ("", "(void *)((char *)host + 64)"),
        ("u64 private[];", "(void *)host->private"),
        ("u64 private[0];", "(void *)&host->private[0]"),
    ],
)
def test_a_drivers_state_behind_the_cores_struct_is_found(analyse_each, last, state):
    policy = analyse_each(
        f"struct host {{ long id, secret; {last} }}; struct state {{ long a, b; }};",
        core=MAKE.format("host"),
        a=f"void f(struct host *host, long n) {{ struct state *s = {state}; s->b = n; }}",
    )
    assert located(policy) and not spots(policy)
    assert not located(policy) & {("struct host", name) for name in (None, "id", "secret")}


def test_a_struct_at_a_run_time_offset_opens_the_tail_and_not_the_head(analyse):
    policy = analyse(
        "struct table { long size, secret; char rules[]; }; struct rule { long next, hits; };",
        core=MAKE.format("table"),
        a="void f(struct table *t, long at) { ((struct rule *)(t->rules + at))->hits++; }",
    )
    assert {row for row in located(policy) if row[0] == "struct table"} == {
        ("struct table", "rules")
    }


@pytest.mark.parametrize(
    ("fill", "buffer"),
    [
        ("static char room[64]; r->out = room;", "room"),
        ("char room[64]; r->out = room; submit(r);", "local room in fill"),
        ("r->out = kmalloc(n, 0);", "allocation in fill"),
        ("point(&r->out, kmalloc(n, 0));", "allocation in fill"),
        ("struct request other = { kmalloc(n, 0) }; r->out = other.out + 4;", "allocation in fill"),
    ],
)
@pytest.mark.parametrize(("owner", "writer"), [("core", "a"), ("a", "core"), ("b", "a")])
def test_a_buffer_whose_address_another_stored(analyse, fill, buffer, owner, writer):
    sources = {
        "core": "int nothing;",
        owner: f"""
        static char unrelated[64]; char *get(void) {{ return unrelated; }}
        static noinline void point(char **where, char *to) {{ *where = to; }}
        void fill(struct request *r, long n) {{ {fill} }}
        """,
        writer: "void submit(struct request *r) { r->out[r->at] = 1; }",
    }
    shared = "struct request { char *out; long at; }; void submit(struct request *);"
    policy = analyse(shared, **sources)
    reached = {name for name, _ in located(policy, writer)}
    assert [name for name in reached if name.endswith(buffer)] and len(reached) == 1
    assert not spots(policy, writer)


def test_the_core_lays_its_struct_and_a_window_out_in_a_modules_workspace(analyse):
    policy = analyse(
        "struct stream; struct stream *begin(void *); void run(struct stream *, long);",
        core="""
        struct stream { long state; char *window; };
        struct stream *begin(void *room) {
            struct stream *s = room;
            s->window = (char *)(s + 1);
            return s;
        }
        int runs; void run(struct stream *s, long n) { s->window[n] = s->state = runs++; }
        """,
        a="void f(long n) { run(begin(kmalloc(n, 0)), n); }",
    )
    assert located(policy, "core") >= {("struct stream", "state"), ("tail of struct stream", None)}


def test_a_struct_in_the_padding_before_another_is_found(analyse):
    policy = analyse(
        "struct job { long id, secret; }; struct wrapper { long tag; struct job job; };",
        core=MAKE.format("job"),
        a="""
        void *before(struct job *job, long n) { return memset((char *)job - 16 - n, 0, n); }
        void f(struct wrapper *w) { w->tag = 1; }
        """,
    )
    assert located(policy) == {("struct wrapper", "tag"), ("head of struct job", None)}


def test_a_lodger_with_a_flexible_array_runs_to_the_end_of_its_storage(analyse):
    policy = analyse(
        "struct storage { u16 family; char rest[126]; }; void bind(void *, long);",
        core="void f(long n) { struct storage room; bind(&room, n); }",
        a="""
        struct named { u16 family; char name[]; };
        void bind(void *address, long n) { ((struct named *)address)->name[n] = 0; }
        """,
    )
    assert ("local room in f", None) in located(policy)


@pytest.mark.parametrize("pointer", ["(void *)c->packets", "this_cpu_ptr((void *)c->packets)"])
def test_an_address_that_is_kept_as_an_integer(analyse, pointer):
    policy = analyse(
        "struct counter { u64 packets, bytes; }; struct pool { const char *memory; long used; };"
        "void *__alloc_percpu(size_t, size_t); extern int cpus;",
        core="int cpus;",
        b="""
        void assign(struct pool *pool, struct counter *c) {
            if (!pool->memory) pool->memory = __alloc_percpu(4096, 4096);
            c->packets = (u64)(pool->memory + pool->used);
        }
        """,
        a=f"""
        static inline struct counter *own(struct counter *c) {{
            if (cpus > 1) return {pointer};
            return c;
        }}
        void count(struct counter *c) {{ struct counter *mine = own(c); mine->bytes++; }}
        """,
    )
    assert ("allocation in assign", None) in located(policy)


def test_a_helper_finds_the_larger_struct_around_the_one_that_it_is_handed(analyse):
    policy = analyse(
        "struct queue { long id; }; void kick(struct queue *); struct disk { struct queue *q; };",
        core="""
        struct ring { struct queue queue; long secret, added; };
        void *make(void) { struct ring *r = kmalloc(sizeof(*r), 0); return r; }
        noinline void reset(struct queue *q) { container_of(q, struct ring, queue)->added = 0; }
        void kick(struct queue *q) { reset(q); }
        """,
        a="void f(struct disk *d) { kick(d->q); }",
    )
    assert located(policy) == {("struct ring", "added")}


@pytest.mark.parametrize("where", ["*out", "out[n]"])
def test_an_allocation_has_the_type_of_the_pointer_that_it_is_stored_through(analyse, where):
    policy = analyse(
        "struct control { long id, value; };",
        core=f"void make(struct control **out, long n) {{ {where} = kmalloc(n, 0); }}",
        a="void f(struct control *c) { c->value = 1; }",
    )
    assert located(policy) == {("struct control", "value")}


def test_a_subclass_lies_where_its_base_was_laid_out(analyse):
    policy = analyse(
        """struct card { long id; void *private; }; struct base { long state, flags; };
        struct card *make(long); struct base *base_of(struct card *);""",
        core="""struct card *make(long n) {
            struct card *c = kmalloc(sizeof(*c) + n, 0); c->private = c + 1; return c; }""",
        b="""struct base *base_of(struct card *c) {
            struct base *b = c->private; b->state = 1; return b; }""",
        a="""struct pod { struct base base; long volume; };
            void f(struct card *c) { struct pod *p = (struct pod *)base_of(c); p->volume = 1; }""",
    )
    assert ("struct pod", "volume") in located(policy) and spots(policy) == []


def test_a_struct_that_is_opaque_where_it_is_allocated(analyse):
    policy = analyse(
        "struct message; struct message *make(void);",
        core="struct message *make(void) { return kmalloc(64, 0); }",
        a="struct message { long id, state; }; void f(void) { make()->state = 1; }",
    )
    assert ("struct message", "state") in located(policy) and spots(policy) == []


@pytest.mark.parametrize(
    "keep", ["c->base = pcim_iomap_table(pci)[2]", "c->table = pcim_iomap_table(pci)"]
)
def test_registers_that_the_core_has_mapped_for_a_driver(analyse, keep):
    store = "c->base[4] = 1" if "base" in keep else "((char *)c->table[n])[4] = 1"
    policy = analyse(
        "void *const *pcim_iomap_table(void *); struct card { char *base; void *const *table; };",
        core="void keep(struct card *c) { static struct card *volatile kept; kept = c; }",
        a=f"""void keep(struct card *); static struct card card;
            void probe(void *pci) {{ struct card *c = &card; {keep}; keep(c); }}
            void start(struct card *c, long n) {{ {store}; }}""",
    )
    assert spots(policy) == []
    shared = {row["object"] for row in policy.query("classes")}
    assert "allocation in probe" not in shared


def test_what_a_module_has_mapped_into_a_process_is_not_private(analyse):
    policy = analyse(
        PAGES + "struct vm_fault { struct page *page; }; struct status { long at; };",
        core="int nothing;",
        a="""
        struct card { struct status *status; char *scratch; };
        void open(struct card *c) { c->status = kmalloc(4096, 0); }
        void advance(struct card *c) { c->status->at++; }
        void prepare(struct card *c) { c->scratch = kmalloc(4096, 0); }
        void fault(struct card *c, struct vm_fault *f) {
            f->page = (struct page *)vmemmap_base + (((u64)c->status - page_offset_base) >> 12);
        }
        """,
    )
    shared = [row["object"] for row in policy.query("transfers") if row["mode"] == "share"]
    assert shared == ["struct status"]


def test_each_user_of_a_cookie_gets_only_its_own_back(analyse):
    def driver(name):
        return f"""
        struct {name} {{ long n; char room[32]; }};
        void open_{name}(struct file *f)
        {{ struct {name} *p = kmalloc(sizeof(*p), 0); f->data = p; }}
        void use_{name}(struct file *f, long n) {{ memset(f->data, 0, n); }}
        """

    policy = analyse(
        "struct file { void *data; };", core=MAKE.format("file"), a=driver("x"), b=driver("y")
    )
    assert "struct y" not in {name for name, _ in located(policy, "a")}
    assert "struct x" not in {name for name, _ in located(policy, "b")}


PAGES = """
struct page { u64 flags[8]; };
struct scatterlist { u64 page_link; u32 offset, length; };
extern u64 vmemmap_base, page_offset_base;
static inline void sg_set_buf(struct scatterlist *sg, void *buffer) {
    struct page *page = (struct page *)vmemmap_base + (((u64)buffer - page_offset_base) >> 12);
    sg->page_link = (u64)page, sg->offset = (u64)buffer & 4095;
}
static inline char *sg_virt(struct scatterlist *sg) {
    struct page *page = (struct page *)(sg->page_link & ~3UL);
    return (char *)(((page - (struct page *)vmemmap_base) << 12) + page_offset_base) + sg->offset;
}
"""


@pytest.mark.parametrize(
    ("buffer", "name"), [("kmalloc(n, 0)", "allocation in f"), ("digest", "digest")]
)
@pytest.mark.parametrize("svf", [False, True])
def test_a_cipher_writes_the_buffer_in_a_scatterlist(analyse, buffer, name, svf):
    policy = analyse(
        PAGES,
        svf=svf,
        core="int nothing;",
        a="void encrypt(struct scatterlist *sg, long n) { sg_virt(sg)[n] = 1; }",
        b=f"""
        void encrypt(struct scatterlist *, long);
        static char digest[32], key[32];
        char *get(void) {{ return key; }}
        void f(long n) {{ struct scatterlist sg; sg_set_buf(&sg, {buffer}); encrypt(&sg, n); }}
        """,
    )
    reached = {found for found, _ in located(policy)} - {"page data", "skb data"}
    assert [found for found in reached if found.endswith(name)] and len(reached) == 1


@pytest.mark.parametrize(
    ("code", "subject"),
    [
        ("void f(struct request *r) { *r->out = 1; }", "*struct request.out"),
        ("struct never { long a; }; void f(struct never *p) { p->a = 1; }", "struct never"),
    ],
)
def test_a_store_that_leads_nowhere_is_a_blind_spot_and_counted(analyse, code, subject):
    policy = analyse("struct request { char *out; };", core=MAKE.format("request"), a=code)
    assert (located(policy), spots(policy)) == (set(), [("unlocated-write", subject)])
    (measures,) = (row.measures for row in policy._content.compartments if row.name == "a")
    assert (measures.foreign_stores, measures.blind_stores) == (1, 1)


def test_the_oracle_finds_a_row_that_nothing_owns_up_to(analyse):
    policy = analyse(core="int n;", a="void f(struct net_device *dev) { dev->mtu = 1; }")
    silent = msgspec.structs.replace(policy._content, blind_spots=())
    assert [row.field for row in oracle.gaps(silent)] == ["mtu"]


@pytest.mark.parametrize(("kept_as", "is_open"), [("u8", True), ("void", False)])
def test_an_allocation_that_is_also_kept_as_bytes_is_written_from_its_start(
    analyse, kept_as, is_open
):
    policy = analyse(
        f"""
        struct queued {{ long id, length; u8 bytes[]; }};
        struct walk {{ {kept_as} *buffer; struct queued *last; }};
        struct block {{ u64 low, high; }};
        """,
        core="""
        void step(struct walk *w, long n, int later) {
          void *memory = kmalloc(later ? sizeof(struct queued) + n : n, 0);
          if (later) { w->last = memory; w->last->length = n; } else w->buffer = memory;
        }
        """,
        a="void f(struct walk *w, long n) { ((struct block *)w->buffer + n)->low = 1; }",
    )
    assert (("struct queued", None) in located(policy)) == is_open


def test_what_comes_out_of_a_list_is_not_all_that_went_into_any(analyse):
    users = " ".join(f"struct s{n} {{ struct list_head node; }} v{n};" for n in range(9))
    policy = analyse(
        "struct rule { long next, hits; };",
        core=f"""
        {users} struct list_head spare;
        noinline void park(struct list_head *node) {{ list_add(node, &spare); }}
        void make(long n) {{ park(kmalloc(n, 0)); }}
        """,
        a="""
        noinline void wipe(char *p, long n) { memset(p, 0, n); }
        struct holder { char *bytes; };
        void f(struct holder *h, struct list_head *own) { h->bytes = (char *)own->next + 16; }
        void g(struct holder *h, long n) { wipe(h->bytes, n); }
        """,
    )
    assert not policy.query("writes", source="a", object="allocation in make")


def test_what_a_pool_hands_out_from_its_free_list_lies_in_its_pages(analyse):
    policy = analyse(
        "struct pool; void *take(struct pool *); struct ring { u64 words[4], last; };",
        core="""
        struct block { struct block *next; u64 address; };
        struct pool { struct block *first; char *page; };
        void fill(struct pool *p, long n) {
          p->page = kmalloc(n * 64, 0);
          for (long at = 0; at < n; at++) {
            struct block *b = (void *)(p->page + at * 64);
            b->next = p->first; p->first = b;
          }
        }
        void *take(struct pool *p) { struct block *b = p->first; p->first = b->next; return b; }
        """,
        a="void f(struct pool *p) { struct ring *r = take(p); r->last = 1; }",
    )
    assert ("allocation in fill", None) in located(policy)
