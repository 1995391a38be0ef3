/* Each shell's script only asks the program, so that it never goes out of date. */
#include "completion.h"

#include "api.h"
#include "arguments.h"
#include "common/spelling.h"
#include "place.h"

#include <stdio.h>

#define NAME_LETTERS SANDBOX_ID_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_./"

static const struct {
    const char *shell, *script;
} scripts[] = {
    { "bash",
      "_hutch() {\n"
      "    local word rest current=${COMP_WORDS[COMP_CWORD]}\n"
      "    local words=(\"${COMP_WORDS[@]:1:COMP_CWORD}\")\n"
      "    [[ $current == = ]] && current= && words+=('')\n"
      "    COMPREPLY=()\n"
      "    while IFS=$'\\t' read -r word rest; do\n"
      "        case $word in\n"
      "        :files) compopt -o default 2>/dev/null ;;\n"
      "        :folders) compopt -o dirnames 2>/dev/null ;;\n"
      "        \"$current\"*:) COMPREPLY+=(\"$word\") && compopt -o nospace 2>/dev/null ;;\n"
      "        \"$current\"*) COMPREPLY+=(\"$word\") ;;\n"
      "        esac\n"
      "    done < <(\"${1/#\\~/$HOME}\" " COMPLETION_COMMAND " \"${words[@]}\")\n"
      "}\n"
      "complete -F _hutch hutch\n" },
    { "zsh", "#compdef hutch\n"
             "_hutch() {\n"
             "    local word rest\n"
             "    local -a offers\n"
             "    while IFS=$'\\t' read -r word rest; do\n"
             "        case $word in\n"
             "        :files) _files ;;\n"
             "        :folders) _files -/ ;;\n"
             "        *:) compadd -S '' -- $word ;;\n"
             "        *) offers+=(\"$word${rest:+:$rest}\") ;;\n"
             "        esac\n"
             "    done < <(${~words[1]} " COMPLETION_COMMAND " \"${(@)words[2,CURRENT]}\")\n"
             "    (( $#offers )) && _describe hutch offers\n"
             "    (( compstate[nmatches] ))\n"
             "}\n"
             "if [[ $funcstack[1] == _hutch ]]; then _hutch; else compdef _hutch hutch; fi\n" },
    { "fish", "function __hutch_complete\n"
              "    set -l words (commandline -opc)\n"
              "    set -l current (commandline -ct)\n"
              "    for line in ($words[1] " COMPLETION_COMMAND " $words[2..] \"$current\")\n"
              "        switch $line\n"
              "            case :files\n"
              "                __fish_complete_path \"$current\"\n"
              "            case :folders\n"
              "                __fish_complete_directories \"$current\"\n"
              "            case '*'\n"
              "                printf '%s\\n' $line\n"
              "        end\n"
              "    end\n"
              "end\n"
              "complete -c hutch -f -a '(__hutch_complete)'\n" },
};

int command_completion(const struct invocation *invocation, hutch_error *err)
{
    const char *shells[ARRAY_SIZE(scripts) + 1] = { 0 };
    for (size_t i = 0; i < ARRAY_SIZE(scripts); i++)
        shells[i] = scripts[i].shell;
    struct error mistake;
    int index = spelling_choose(invocation->operands[0], shells, &mistake);
    if (index < 0)
        return fail(err, EUSAGE, "the shell: %s", mistake.message);
    fputs(scripts[index].script, stdout);
    return 0;
}

/* Only names that no shell reads anything into. A snapshot's usual tag can be left out. */
static void suggest_names(const char *state_dir, const char *path, const char *field,
                          const char *suffix)
{
    const hutch_client_options options = { .size = sizeof options, .state_dir = state_dir };
    hutch_client *client = NULL;
    AUTO_JSON json_t *items = json_array();
    alarm(3); /* a server that does not answer must not freeze the shell */
    if (hutch_client_new(&options, &client, NULL) == 0)
        api_list(client, path, items, NULL);
    hutch_client_free(client);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *value = json_get(json_array_get(items, i), field);
        const char *name = json_plain_text(json_array_get(value, 0) ?: value) ?: "";
        size_t length = strspn(name, NAME_LETTERS);
        if (length > 0 && (!name[length] || streq(name + length, ":default")))
            printf("%.*s%s\n", (int)length, name, suffix);
    }
}

static void suggest_sandboxes(const char *state_dir, const char *suffix)
{
    suggest_names(state_dir, "/v2/sandboxes", "sandboxID", suffix);
}

static void suggest_commands(const struct command *table)
{
    for (const struct command *command = table; command->name; command++)
        printf("%s\t%s\n", command->name, command->summary);
}

static void suggest_values(enum value_kind kind, const char *state_dir)
{
    switch (kind) {
    case VALUE_PLACE:
        suggest_sandboxes(state_dir, ":");
        puts(":files");
        break;
    case VALUE_HANDLE: /* Not what is inside, since asking would resume or extend the sandbox. */
        suggest_sandboxes(state_dir, ":");
        break;
    case VALUE_FILE:
        puts(":files");
        break;
    case VALUE_FOLDER:
        puts(":folders");
        break;
    case VALUE_SANDBOX:
        suggest_sandboxes(state_dir, "");
        break;
    case VALUE_TEMPLATE:
    case VALUE_SNAPSHOT:
    case VALUE_ORIGIN:
        if (kind != VALUE_SNAPSHOT)
            suggest_names(state_dir, "/v2/templates", "names", "");
        if (kind != VALUE_TEMPLATE)
            suggest_names(state_dir, "/snapshots", "snapshotID", "");
        break;
    case VALUE_VOLUME:
    case VALUE_MOUNT:
        suggest_names(state_dir, "/volumes", "name", kind == VALUE_MOUNT ? ":" : "");
        break;
    case VALUE_KEY:
        suggest_names(state_dir, ADMIN_ROUTES "/keys", "name", "");
        break;
    case VALUE_LANGUAGE:
        puts("python\nbash\njavascript\ntypescript\nr");
        break;
    case VALUE_SHELL:
        for (size_t i = 0; i < ARRAY_SIZE(scripts); i++)
            puts(scripts[i].shell);
        break;
    case VALUE_COMMAND:
        suggest_commands(commands);
        break;
    default:
        break;
    }
}

/* The option whose value the next word is, or -1. */
static int awaited_option(const struct command *command, const char *word)
{
    if (word[0] != '-' || !word[1] || strchr(word, '=') || (word[1] != '-' && word[2]))
        return -1;
    int id = arguments_find_option(command, word, NULL);
    return id >= 0 && option_specs[id].value_name ? id : -1;
}

void completion_suggest(char **words)
{
    const struct command *command;
    const char *state_dir = NULL;
    if (!words[0] || !words[1])
        suggest_values(VALUE_COMMAND, NULL);
    if (!words[0] || !words[1] || arguments_find_command(words[0], &command, NULL) < 0)
        return;

    const struct command *action = NULL;
    int awaited = -1;
    for (words++; words[1]; words++) {
        if (streq(*words, "=")) /* bash makes three words of --name=value */
            continue;
        if (awaited == OPTION_STATE_DIR)
            state_dir = *words;
        if (awaited < 0 && command->actions && !action)
            arguments_find_action(command, *words, &action, NULL);
        awaited = awaited < 0 ? awaited_option(command, *words) : -1;
    }
    if (awaited < 0 && **words != '-' && command->actions && !action) {
        suggest_commands(command->actions);
        return;
    }
    if (awaited >= 0 || **words != '-') {
        suggest_values(awaited >= 0 ? option_specs[awaited].kind
                                    : (action ?: command)->operand_kind,
                       state_dir);
        return;
    }
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        if (command_takes(command, id))
            printf("--%s\t%s\n", option_specs[id].name, option_specs[id].help);
}
