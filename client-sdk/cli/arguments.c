#include "arguments.h"

#include "common/spelling.h"
#include "common/text.h"

int arguments_find_command(const char *name, const struct command **out, hutch_error *err)
{
    struct spelling spelling = { .typed = name };
    for (const struct command *command = commands; command->name; command++) {
        if (streq(command->name, name)) {
            *out = command;
            return 0;
        }
        spelling_offer(&spelling, command->name);
    }
    spelling_offer(&spelling, "--version");
    return fail(err, EUSAGE, "unknown command \"%s\"; the nearest is \"%s\"", name,
                spelling.nearest);
}

int arguments_find_action(const struct command *command, const char *name,
                          const struct command **out, hutch_error *err)
{
    char names[64] = "";
    for (const struct command *action = command->actions; action->name; action++) {
        if (streq(action->name, name)) {
            *out = action;
            return 0;
        }
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", action->name);
    }
    return fail(err, EUSAGE, "%s has no action \"%s\"; its actions are %s", command->name, name,
                names);
}

int arguments_find_option(const struct command *command, const char *word, hutch_error *err)
{
    const char *long_name = skip_prefix(word, "--");
    const char *typed = long_name ?: word + 1;
    AUTO_FREE char *name = strndup(typed, strcspn(typed, "="));
    if (!name)
        return fail_no_memory(err);
    struct spelling spelling = { .typed = name };
    const char *of_another_command = NULL;
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct option_spec *spec = &option_specs[id];
        bool matches = long_name ? streq(spec->name, name) : spec->letter == word[1];
        if (matches && command_takes(command, id))
            return (int)id;
        if (matches)
            of_another_command = spec->name;
        if (command_takes(command, id))
            spelling_offer(&spelling, spec->name);
    }
    if (of_another_command)
        return fail(err, EUSAGE, "%s does not take --%s", command->name, of_another_command);
    if (!long_name && strlen(name) < 2)
        return fail(err, EUSAGE, "unknown option %s", word);
    return fail(err, EUSAGE, "unknown option %s%s; the nearest is --%s", long_name ? "--" : "-",
                name, spelling.nearest);
}

int arguments_parse_duration(const char *text, uint64_t *out, hutch_error *err)
{
    static const struct {
        const char *suffix;
        uint64_t seconds;
    } units[] = { { "", 1 }, { "s", 1 }, { "m", 60 }, { "h", 3600 }, { "d", 86400 } };

    const char *suffix = text + strspn(text, "0123456789");
    uint64_t count = strtoull(text, NULL, 10);
    for (size_t i = 0; i < ARRAY_SIZE(units) && suffix > text; i++)
        if (streq(suffix, units[i].suffix) && count > 0 && count <= UINT32_MAX / units[i].seconds) {
            *out = count * units[i].seconds;
            return 0;
        }
    return fail(err, EUSAGE, "\"%s\" is not a time such as 90, 10m or 2h", text);
}

static int append(const char ***list, const char *word, hutch_error *err)
{
    size_t count = 0;
    while (*list && (*list)[count])
        count++;
    const char **longer = reallocarray(*list, count + 2, sizeof *longer);
    if (!longer)
        return fail_no_memory(err);
    longer[count] = word;
    longer[count + 1] = NULL;
    *list = longer;
    return 0;
}

static int set_option(struct invocation *invocation, int id, const char *value, hutch_error *err)
{
    const struct option_spec *spec = &option_specs[id];
    uint64_t *number = &invocation->numbers[id];
    if (!value)
        return fail(err, EUSAGE, "--%s needs a value: %s", spec->name, spec->value_name);
    if (invocation->values[id] && spec->value_name && !spec->repeats)
        return fail(err, EUSAGE, "--%s is given twice", spec->name);
    if (spec->kind == VALUE_NUMBER && (!parse_unsigned(value, UINT32_MAX, number) || !*number))
        return fail(err, EUSAGE, "--%s needs a whole number above 0, not \"%s\"", spec->name,
                    value);
    if (spec->kind == VALUE_OFFSET && !parse_unsigned(value, INT64_MAX, number))
        return fail(err, EUSAGE, "--%s needs a whole number, not \"%s\"", spec->name, value);
    if (spec->kind == VALUE_DURATION && arguments_parse_duration(value, number, err) < 0)
        return fail(err, EUSAGE, "--%s: %s", spec->name, err->message);
    return append(&invocation->values[id], value, err);
}

/* These two move *argv on if they take the next word as a value. */
static int parse_long(struct invocation *invocation, char ***argv, hutch_error *err)
{
    const char *equals = strchr(**argv, '=');
    int id = arguments_find_option(invocation->command, **argv, err);
    if (id < 0)
        return id;
    if (option_specs[id].value_name)
        return set_option(invocation, id, equals ? equals + 1 : *++*argv, err);
    if (equals)
        return fail(err, EUSAGE, "--%s takes no value", option_specs[id].name);
    return set_option(invocation, id, "", err);
}

static int parse_letters(struct invocation *invocation, char ***argv, hutch_error *err)
{
    int result = 0;
    for (const char *at = **argv + 1; *at && result == 0; at++) {
        /* The whole word, at first: it may be a long option that lacks a dash. */
        const char *word = at == **argv + 1 ? **argv : (char[]){ '-', *at, '\0' };
        int id = arguments_find_option(invocation->command, word, err);
        if (id < 0)
            return id;
        if (option_specs[id].value_name)
            return set_option(invocation, id, at[1] ? at + 1 : *++*argv, err);
        result = set_option(invocation, id, "", err);
    }
    return result;
}

static int check_operands(const struct invocation *invocation, hutch_error *err)
{
    const struct command *command = invocation->action ?: invocation->command;
    if (invocation->operand_count < command->min_operands)
        return fail(err, EUSAGE, "%s needs %s", command->name, command->operands);
    if (invocation->operand_count > command->max_operands)
        return fail(err, EUSAGE, "%s did not expect \"%s\"", command->name,
                    invocation->operands[command->max_operands]);
    return 0;
}

static int refuse_early_option(const char *word, hutch_error *err)
{
    struct spelling spelling = { .typed = word };
    spelling_offer(&spelling, "--help");
    spelling_offer(&spelling, "--version");
    if (spelling.distance <= 2 && strlen(word) > 2)
        return fail(err, EUSAGE, "unknown option %s; the nearest is %s", word, spelling.nearest);
    return fail(err, EUSAGE, "the command comes first, and options such as %s after it", word);
}

int arguments_parse(struct invocation *invocation, char **argv, hutch_error *err)
{
    if (**argv == '-')
        return refuse_early_option(*argv, err);
    int result = arguments_find_command(*argv, &invocation->command, err);
    if (result == 0 && !(invocation->operands = calloc(1, sizeof *invocation->operands)))
        result = fail_no_memory(err);
    bool options_ended = false;
    while (result == 0 && *++argv) {
        const char *word = *argv;
        bool is_operand = options_ended || word[0] != '-' || !word[1];
        if (is_operand && invocation->command->actions && !invocation->action) {
            result = arguments_find_action(invocation->command, word, &invocation->action, err);
        } else if (is_operand) {
            result = append(&invocation->operands, word, err);
            invocation->operand_count++;
            options_ended |= invocation->command->operand_ends_options;
        } else if (streq(word, "--")) {
            options_ended = true;
        } else {
            result = (word[1] == '-' ? parse_long : parse_letters)(invocation, &argv, err);
        }
    }
    if (result == 0 && !invocation->action)
        invocation->action = invocation->command->actions;
    return result < 0 || invocation->values[OPTION_HELP] ? result : check_operands(invocation, err);
}

void arguments_done(struct invocation *invocation)
{
    free(invocation->operands);
    for (size_t id = 0; id < OPTION_COUNT; id++)
        free(invocation->values[id]);
}
