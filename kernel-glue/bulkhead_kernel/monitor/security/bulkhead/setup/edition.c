// SPDX-License-Identifier: GPL-2.0
/* Checks a blob, and derives what the monitor looks up in it. Nothing in force changes by that. */

#include <linux/bsearch.h>
#include <linux/sort.h>
#include <linux/vmalloc.h>

#include "fingerprint.h"
#include "setup/edition.h"
#include "setup/signature.h"
#include "state/ledger.h"
#include "state/modules.h"

static const u8 fingerprint[] = BULKHEAD_FINGERPRINT;

int bulkhead_explain(char *message, int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, BULKHEAD_MESSAGE_SIZE - 1, format, arguments);
	va_end(arguments);
	strlcat(message, "\n", BULKHEAD_MESSAGE_SIZE);
	return error;
}

static bool ends_with(const char *path, const char *end)
{
	ssize_t before = strlen(path) - strlen(end);

	return before >= 0 && (!before || path[before - 1] == '/') && !strcmp(path + before, end);
}

/* Says whether a function of the policy only has the name of one in the code. */
static bool is_namesake(const struct bulkhead_policy *policy, u32 function,
			const struct bulkhead_file_record *record)
{
	u32 file = policy->functions[function].file;

	/* A function that was seen without IR has its binary for a file. */
	if (!record || file == BULKHEAD_NONE ||
	    policy->compartments[policy->functions[function].compartment].binary)
		return false;
	return !ends_with(policy->strings + file, record->file) &&
	       !ends_with(record->file, policy->strings + file);
}

static const struct bulkhead_file_record *file_in_core(unsigned long function)
{
	return bsearch(&function, __start_bulkhead_files, __stop_bulkhead_files - __start_bulkhead_files,
		       sizeof(*__start_bulkhead_files), bulkhead_compare_addresses);
}

static const struct bulkhead_file_record *file_in(const struct bulkhead_module *module,
						  unsigned long function)
{
	size_t i;

	for (i = 0; i < module->nr_files; i++)
		if (module->files[i].function == function)
			return &module->files[i];
	return NULL;
}

static BULKHEAD_SYMBOL_VISITOR(add_symbol)
{
	struct bulkhead_edition *edition = data;
	const struct bulkhead_policy *policy = &edition->policy;
	struct bulkhead_slice run = bulkhead_find_functions(policy, policy->core, name);
	u32 i;

	for (i = run.first; i < run.first + run.length; i++)
		if (!is_namesake(policy, i, file_in_core(address)))
			bulkhead_add_entry(&edition->entries, (struct bulkhead_entry){
				address, address, i, bulkhead_is_ruled(policy, i)
			});
	return 0;
}

static void add_record(const struct bulkhead_policy *policy, const struct bulkhead_entry_record *record,
		       u32 function, struct bulkhead_entries *entries)
{
	struct bulkhead_entry entry = {
		record->stub, record->body, function, bulkhead_is_ruled(policy, function)
	};

	/* Another module's gate is given the stub, and the stub's the body. */
	bulkhead_add_entry(entries, entry);
	entry.address = record->body;
	bulkhead_add_entry(entries, entry);
}

void bulkhead_add_records(const struct bulkhead_policy *policy, const struct bulkhead_module *module,
			  struct bulkhead_entries *entries)
{
	const struct bulkhead_entry_record *record = module->records;
	u32 i, before;

	for (; record < module->records + module->nr_records; record++) {
		struct bulkhead_slice run = bulkhead_find_functions(policy, module->compartment,
								    record->name);

		before = entries->count;
		for (i = run.first; i < run.first + run.length; i++)
			if (!is_namesake(policy, i, file_in(module, record->stub)))
				add_record(policy, record, i, entries);
		/* A function that the policy does not name is an entry without any gate. */
		if (entries->count == before)
			add_record(policy, record, BULKHEAD_NONE, entries);
	}
}

static void add_all_entries(struct bulkhead_edition *edition)
{
	const struct bulkhead_module *module;
	u32 i = 0;

	kallsyms_on_each_symbol(add_symbol, edition);
	bulkhead_for_each_module(module)
		bulkhead_add_records(&edition->policy, module, &edition->modules[i++]);
}

static void *carve(struct bulkhead_edition *edition, size_t size)
{
	void *part = (void *)edition + edition->size;

	edition->size += ALIGN(size, sizeof(long));
	return part;
}

/* With @fills, it is in place, and all is filled in. Without, only its size is found. */
static void lay_out(struct bulkhead_edition *edition, const void *blob, bool fills)
{
	struct bulkhead_policy *policy = &edition->policy;
	u32 i, *objects, *gates;
	void *copy;

	edition->size = struct_size(edition, modules, edition->nr_modules);
	copy = carve(edition, edition->blob_size);
	objects = carve(edition, bulkhead_index_slots(policy->nr_objects) * sizeof(u32));
	gates = carve(edition, bulkhead_index_slots(policy->nr_gates) * sizeof(u32));
	for (i = 0; i <= edition->nr_modules; i++) {
		struct bulkhead_entries *entries = i ? &edition->modules[i - 1] : &edition->entries;
		void *memory = carve(edition, bulkhead_entries_size(entries->count));

		if (fills)
			bulkhead_begin_entries(entries, memory);
	}
	edition->size = PAGE_ALIGN(edition->size);
	if (!fills)
		return;
	edition->blob = memcpy(copy, blob, edition->blob_size);
	bulkhead_parse_blob(copy, edition->blob_size, policy);
	edition->object_index = bulkhead_index_objects(policy, objects);
	edition->gate_index = bulkhead_index_gates(policy, gates);
	add_all_entries(edition);
}

static int check(const void *blob, size_t *size, struct bulkhead_policy *policy, char *message)
{
	const char *fault;

	if (*size > BULKHEAD_MAX_BLOB)
		return bulkhead_explain(message, -EFBIG, "the blob is too large");
	fault = bulkhead_check_signature(blob, size);
	if (fault)
		return bulkhead_explain(message, -EKEYREJECTED,
					"this kernel takes only signed policies, and %s", fault);
	fault = bulkhead_parse_blob(blob, *size, policy);
	if (fault)
		return bulkhead_explain(message, -EINVAL, "not a valid policy blob: %s", fault);
	if (memcmp(policy->fingerprint, fingerprint, sizeof(fingerprint)))
		return bulkhead_explain(message, -ENOEXEC, "the policy was made for another kernel build");
	if (policy->nr_compartments > BULKHEAD_MAX_COMPARTMENTS)
		return bulkhead_explain(message, -EFBIG, "the policy has more than 65,519 compartments");
	return 0;
}

/* The caller holds bulkhead_mutex, and frees the result with vfree(). */
struct bulkhead_edition *bulkhead_make_edition(const void *blob, size_t size, char *message)
{
	struct bulkhead_edition *draft, *new = NULL;
	const struct bulkhead_module *module;
	struct bulkhead_policy policy;
	int error = check(blob, &size, &policy, message);
	u32 count = 0;

	if (error)
		return ERR_PTR(error);
	if (!bulkhead_root.active)
		sort(__start_bulkhead_files, __stop_bulkhead_files - __start_bulkhead_files,
		     sizeof(*__start_bulkhead_files), bulkhead_compare_addresses, NULL);
	bulkhead_for_each_module(module)
		count++;
	draft = vzalloc(struct_size(draft, modules, count));
	if (draft) {
		draft->policy = policy;
		draft->blob_size = size;
		draft->nr_modules = count;
		add_all_entries(draft);
		lay_out(draft, blob, false);
		new = vzalloc(draft->size);
	}
	if (new) {
		memcpy(new, draft, struct_size(draft, modules, count));
		lay_out(new, blob, true);
	}
	vfree(draft);
	return new ?: ERR_PTR(-ENOMEM);
}
