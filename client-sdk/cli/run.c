#include "place.h"
#include "program.h"
#include "runner.h"
#include "script.h"
#include "signals.h"

static int load(struct program *program, const struct invocation *invocation, hutch_error *err)
{
    const char *code = option_value(invocation, OPTION_CODE), *path = invocation->operands[0];
    const char *language = option_value(invocation, OPTION_LANGUAGE);
    if (!code && !path && isatty(STDIN_FILENO))
        return fail(err, EUSAGE, "run needs a FILE, --code, or code on standard input");
    if (language)
        program_set_language(program, language);
    int result =
        code ? program_from_code(program, code, err) : program_read(program, path ?: "-", err);
    if (result == 0 && program->is_notebook && invocation->operand_count > 1)
        return fail(err, EUSAGE, "a notebook takes no arguments; use --env");
    if (result == 0 && !program_is_script(program) && invocation->operand_count > (code ? 0 : 1))
        return fail(err, EUSAGE, "code in %s takes no arguments; use --env", program->language);
    if (result == 0 && program->is_notebook && option_value(invocation, OPTION_DETACH))
        return fail(err, EUSAGE, "--detach starts one cell, and so cannot run a notebook");
    return result;
}

static int check_options(const struct invocation *invocation, hutch_error *err)
{
    static const enum option_id for_saving[] = { OPTION_OUTPUT, OPTION_NO_SAVE, OPTION_MAX_SAVE_MB,
                                                 OPTION_FORCE };
    for (size_t i = 0; i < ARRAY_SIZE(for_saving); i++)
        if (option_value(invocation, OPTION_DETACH) && option_value(invocation, for_saving[i]))
            return fail(err, EUSAGE, "--detach saves nothing: give --%s to \"hutch follow\"",
                        option_specs[for_saving[i]].name);
    return 0;
}

static int run_cells(struct runner *runner, const struct program *program, hutch_error *err)
{
    for (size_t i = 0; i < program->cell_count && !signals_pending(); i++) {
        const struct cell *cell = &program->cells[i];
        int result = runner_run(runner, cell->code, err);
        if (result < 0 || (result == 0 && runner->has_exited))
            return result;
        if (result == HUTCH_CELL_FAILED && !cell->may_fail) {
            if (cell->number)
                print_note("stopped at cell %zu of the notebook", cell->number);
            return STATUS_CODE_FAILED;
        }
    }
    return 0;
}

int command_run(const struct invocation *invocation, hutch_error *err)
{
    AUTO_PROGRAM struct program program = { 0 };
    AUTO_RUNNER struct runner runner = { 0 };
    int status = check_options(invocation, err) ?: load(&program, invocation, err)
                     ?: runner_open(&runner, invocation, program.language, err)
                     ?: script_prepare(&program, &runner, err);
    if (status == 0 && option_value(invocation, OPTION_DETACH))
        return runner_detach(&runner, program.cells->code, err);
    status = status ?: run_cells(&runner, &program, err);
    /* What failed code made before it failed is often the clue. */
    return status < 0 ? status : runner_finish(&runner, err) ?: status;
}

int command_follow(const struct invocation *invocation, hutch_error *err)
{
    AUTO_RUNNER struct runner runner = { .tools = { &script_input_tool } };
    struct place cell;
    int status = place_of_handle(invocation, &cell, err)
                     ?: runner_attach(&runner, invocation, cell.sandbox_id, err)
                     ?: runner_follow(&runner, cell.path, err);
    return status < 0 ? status : runner_finish(&runner, err) ?: status ? STATUS_CODE_FAILED : 0;
}
