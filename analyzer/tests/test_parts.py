"""What a monitor needs to get from an address to a row: parts, and what untyped pointers reach."""

LISTS = "void link(struct list_head *head) { head->next = head; }"


def parts(policy, name):
    (row,) = policy.query("transfers", object=name)
    return [(part["object"], part["offset"], part["count"]) for part in row["parts"]]


def written(policy, source):
    return [(r["object"], r["field"], r["exact"]) for r in policy.query("writes", source=source)]


def test_a_struct_that_holds_a_written_one_has_it_as_a_part_unless_it_is_protected(analyse):
    policy = analyse(
        core="""
        struct table { long n; struct list_head buckets[4]; struct net_device unwritten; } table;
        struct cred { struct list_head node; } first;
        """,
        a=LISTS,
    )
    assert parts(policy, "table") == [("struct list_head", 8, 4)]
    assert parts(policy, "cred") == []


def test_a_write_through_a_stored_pointer_reaches_what_was_stored(analyse):
    policy = analyse(
        "struct knob { int *value; }; void add(struct knob *); extern struct knob core_knob;",
        core="""
        int secret; struct knob core_knob = { &secret };
        void add(struct knob *knob) { static int id; *knob->value = ++id; }
        """,
        a="""
        static int level; static struct knob knob = { &level };
        void f(void) { add(&knob); }
        void handler(struct knob *any) { *any->value = 1; }
        """,
    )
    reached = [("*struct knob.value", None, False), ("level", None, False)]
    assert written(policy, "a") == reached
    assert [row for row in written(policy, "core") if row in reached] == reached


def test_untyped_memory_has_the_structs_that_modules_take_it_for(analyse):
    policy = analyse(
        "struct slot { void *data; }; struct state { long a, b; };",
        core="""
        static noinline void assign(struct slot *slot, void *data) { slot->data = data; }
        void make(struct slot *slot, size_t size) { assign(slot, kmalloc(size, 0)); }
        """,
        a="void f(struct slot *slot) { ((struct state *)slot->data)->b = 1; }",
    )
    assert parts(policy, "allocation in make") == [("struct state", 0, 1)]


def test_storage_on_the_stack_has_the_struct_that_a_callback_casts_it_to(analyse):
    policy = analyse(
        """
        struct address { u16 family; };
        struct address6 { u16 port; u32 flow; };
        struct storage { u16 family; char rest[126]; };
        struct ops { void (*name)(struct address *); };
        """,
        core="void get(struct ops *ops) { struct storage room; ops->name((void *)&room); }",
        a="""
        static void name(struct address *out) { ((struct address6 *)out)->flow = 1; }
        const struct ops ops = { name };
        """,
    )
    assert parts(policy, "local room in get") == [("struct address6", 0, 1)]


def test_a_struct_finds_its_memory_though_its_first_member_is_also_allocated_alone(analyse):
    opens = "".join(
        f"void open{n}(struct sequence *s, long size) {{ s->state = kmalloc(size, 0); }}"
        for n in range(6)
    )
    policy = analyse(
        """
        struct sequence { void *state; };
        struct walker { long node, leaf, count; };
        struct iterator { struct walker walker; long table; };
        """,
        core=opens,
        a="""
        struct walker *dump(void) { struct walker *w = kmalloc(sizeof(*w), 0); return w; }
        void start(struct sequence *s) { struct iterator *it = s->state; it->table = 1; }
        """,
    )
    assert ("struct iterator", 0, 1) in parts(policy, "allocation in open0")


def test_whoever_is_handed_a_struct_at_a_run_time_offset_may_write_around_it(analyse):
    policy = analyse(
        "void defer(struct list_head *); struct blob { long size; char data[]; };",
        core="struct list_head *last; void defer(struct list_head *node) { last = node; }",
        a="""
        struct trailer { long n; struct list_head node; };
        struct blob *make(long size) { return kmalloc(size, 0); }
        void f(struct blob *blob) {
            struct trailer *end = (void *)blob + sizeof(*blob) + blob->size;
            defer(&end->node);
        }
        """,
    )
    assert written(policy, "core") == [("struct blob", "data", False)]


def test_packet_data_gets_the_sites_that_allocate_it(analyse):
    policy = analyse(
        core="void fill(struct sk_buff *skb, size_t size) { skb->data = kmalloc(size, 0); }",
        a="void f(struct sk_buff *skb) { *skb->data = 1; }",
    )
    (row,) = policy.query("transfers", object="skb data")
    assert [(site["evidence"]["function"], site["mode"]) for site in row["sites"]] == [
        ("fill", "share")
    ]
