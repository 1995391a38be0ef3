/* An init that breaks the protocol as it starts or answers a request. */
#include "common/io.h"
#include "common/packet.h"
#include "server/base/tally.h"
#include "tests/unit/scene.h"

#include <limits.h>

#define MULTIPART "Content-Type: multipart/form-data; boundary=b\r\n"
#define PART(name) "Content-Disposition: form-data; name=file; filename=" name "\r\n\r\nx\r\n--b"

static const struct exchange half_cell = { "POST /execute", INTERPRETER, "{", "}", MESSAGE_DATA };
static const struct exchange range = { "GET /files?path=a", "Range: bytes=1-2\r\n", "", "",
                                       MESSAGE_DOWNLOAD };
static const struct exchange upload = { "POST /files?path=a", "", "xy", "", MESSAGE_END };
static const struct exchange half_upload = { "POST /files?path=a", "", "x", "y", MESSAGE_DATA };
static const struct exchange first_of_two_files = { "POST /files", MULTIPART,
                                                    "--b\r\n" PART("a") "\r\n", PART("b") "--",
                                                    MESSAGE_END };

struct scripted_call {
    const struct exchange *exchange;
    struct step script[SCRIPT_MAX_STEPS];
    int status;
    const char *body_part;
};

/* The twins of the violations below, which show that it is the script that ends a sandbox. */
static const struct scripted_call proper_answers[] = {
    { &cell, { BEGIN_CELL, DATA("a"), DATA("b"), END }, 200, "ab" },
    { &cell, { REFUSE(EINVAL) }, 400, "\"no\"" },
    { &cell, { BEGIN_CELL, DATA("a"), REFUSE(EIO) }, CUT, NULL },
    { &tool, { RESULT("\"}]}}\n\xFF"), END }, 200, "\"text\":\"\\\"}]}}\\n\\uFFFD\"}]}}" },
    { &tool, { RESULT(""), PNG, DATA("AA=="), END }, 200, "\"data\":\"AA==\"}]}}" },
    { &tool, { REFUSE(EINVAL) }, 200, "\"isError\":true" },
    { &tool, { RESULT(""), PNG, DATA("AA"), REFUSE(EIO) }, CUT, NULL },
    { &download, { DECLARE(0), END }, 200, "" },
    { &download, { DECLARE(4), DATA("ab"), DATA("cd"), END }, 200, "abcd" },
    { &download, { DECLARE(4), DATA("ab"), REFUSE(EIO) }, CUT, NULL },
    { &download, { REFUSE(ENOENT) }, 404, "\"no\"" },
    { &range, { DECLARE(4), DATA("bc"), END }, 206, "bc" },
    { &upload, { CONFIRM }, 200, "\"path\":\"/a\"" },
    { &upload, { SAY_TEXT(MESSAGE_ACCEPTED, "/\"\xFF") }, 200, "\"name\":\"\\\"\\uFFFD\"" },
    { &half_upload, { REFUSE(ENOSPC) }, 507, "\"no\"" },
    { &first_of_two_files, { CONFIRM, REFUSE(ENOSPC) }, 507, "\"no\"" },
};

TEST_TABLE(a_proper_answer_or_refusal_leaves_the_sandbox_running, proper_answers)
{
    SCENE(scene);
    const struct scripted_call *given = &proper_answers[row];
    struct call_in_flight call = begin_call(&scene.rig, &scene.neighbour, given->exchange);
    play_frames(&call.stream, given->script);
    assert_reply(finish_call(&scene.rig, &call), given->status, given->body_part);
}

static const char long_path[PATH_MAX] = "/";

static const struct scripted_call violations[] = {
    /* Oversized frames */
    { &cell, { CLAIM(MESSAGE_ACCEPTED, UINT32_MAX) }, GONE },
    { &cell, { BEGIN_CELL, CLAIM(MESSAGE_DATA, DATA_FRAME_MAX_BYTES + 1) }, CUT, NULL },
    { &upload, { CLAIM(MESSAGE_FAILED, DATA_FRAME_MAX_BYTES + 1) }, GONE },

    /* Frames out of order */
    { &cell, { DATA("a"), BEGIN_CELL, END }, GONE },
    { &cell, { END }, GONE },
    { &cell, { SAY(12345) }, GONE },
    { &cell, { DECLARE(1) }, GONE },
    { &cell, { ACCEPT }, GONE },
    { &cell, { SAY_TEXT(MESSAGE_ACCEPTED, "0123456789ab\r\na:") }, GONE },
    { &cell, { BEGIN_CELL, BEGIN_CELL, END }, CUT, NULL },
    { &cell, { BEGIN_CELL, SAY(MESSAGE_CELL_DONE), END }, CUT, NULL },
    { &half_cell, { BEGIN_CELL, END }, GONE },
    { &download, { DATA("12345678") }, GONE },
    { &upload, { DATA("/a") }, GONE },

    /* Lengths that are missing, absurd or untrue */
    { &download, { ACCEPT }, GONE },
    { &download, { SAY_ZEROS(MESSAGE_ACCEPTED, sizeof(struct file_facts) + 1) }, GONE },
    { &download, { DECLARE(UINT64_MAX), END }, GONE },
    { &download, { DECLARE((uint64_t)INT64_MAX + 1) }, GONE },
    { &download, { DECLARE(4), DATA("abcde"), END }, CUT, NULL },
    { &download, { DECLARE(4), DATA("abc"), DATA("de"), END }, CUT, NULL },
    { &download, { DECLARE(4), DATA("abc"), END }, CUT, NULL },
    { &range, { DECLARE(4), DATA("bcd"), END }, CUT, NULL },

    /* Acknowledgements that are too many, or name no path */
    { &half_upload, { CONFIRM }, GONE },
    { &first_of_two_files, { CONFIRM, CONFIRM }, GONE },
    { &upload, { ACCEPT }, GONE },
    { &upload, { SAY_TEXT(MESSAGE_ACCEPTED, "a") }, GONE },
    { &upload, { { .type = MESSAGE_ACCEPTED, .payload = long_path, .size = PATH_MAX } }, GONE },

    /* Results that would shape the JSON-RPC message */
    { &tool, { END }, 200, "not found" },
    { &tool, { ACCEPT, END }, 200, "not found" },
    { &tool, { SAY_TEXT(MESSAGE_ACCEPTED, "{}"), END }, 200, "not found" },
    { &tool, { PNG, DATA("AA=="), END }, 200, "not found" },
    { &tool, { SAY_ZEROS(MESSAGE_PROGRESS, KIB), END }, 200, "not found" },
    { &tool, { RESULT("a"), SAY(MESSAGE_PROGRESS), END }, CUT, NULL },
    { &tool, { RESULT("a"), RESULT("b"), END }, CUT, NULL },
    { &tool, { RESULT("a"), DATA("AA=="), END }, CUT, NULL },
    { &tool, { RESULT(""), SAY_TEXT(MESSAGE_IMAGE, "image/png\""), END }, CUT, NULL },
    { &tool, { RESULT(""), PNG, DATA("\"}],\"id\":2"), END }, CUT, NULL },
    { &tool, { RESULT(""), PNG, DATA("AA\\"), END }, CUT, NULL },

    /* Malformed errors */
    { &cell, { SAY(MESSAGE_FAILED) }, GONE },
    { &download, { FAIL(ENOENT, sizeof(struct error)) }, GONE },
    { &download, { DECLARE(4), REFUSE(-1) }, CUT, NULL },
    { &upload, { REFUSE(0) }, GONE },

    /* Closed streams */
    { &cell, { SAY(HANG_UP) }, GONE },
    { &cell, { BEGIN_CELL, DATA("a"), SAY(HANG_UP) }, CUT, NULL },
    { &half_cell, { SAY(HANG_UP) }, GONE },
    { &download, { DECLARE(4), CLAIM(MESSAGE_DATA, 4), SAY(HANG_UP) }, CUT, NULL },
    { &half_upload, { SAY(HANG_UP) }, GONE },
};

TEST_TABLE(a_violation_on_a_stream_ends_that_sandbox_only, violations)
{
    SCENE(scene);
    const struct scripted_call *given = &violations[row];
    struct played_init offender = init_create(&scene.rig);
    struct call_in_flight other_call = begin_call(&scene.rig, &offender, &download);
    struct call_in_flight call = begin_call(&scene.rig, &offender, given->exchange);

    play_frames(&call.stream, given->script);
    assert_gone(&scene.rig, &offender);
    assert_reply(finish_call(&scene.rig, &call), given->status, given->body_part);
    assert_reply(finish_call(&scene.rig, &other_call), GONE);
}

static const struct {
    struct step message;
    bool is_proper;
} command_events[] = {
    { DATA("{\"event\":{}}"), true },    { DATA("{\"event\":"), false }, { DATA("{}{}"), false },
    { DATA("{\"a\":\"\xFF\"}"), false }, { SAY(MESSAGE_DATA), false },
};

TEST_TABLE(a_command_event_that_is_not_one_object_ends_the_sandbox, command_events)
{
    static const struct bytes body = BYTES("\0\0\0\0\2{}");
    SCENE(scene);
    bool is_proper = command_events[row].is_proper;
    struct played_init init = is_proper ? scene.neighbour : init_create(&scene.rig);
    char headers[512];
    snprintf(headers, sizeof headers, "%sContent-Type: application/connect+json\r\n", init.headers);
    AUTO_CLOSE int client =
        client_request(&scene.rig, "POST /process.Process/Start", headers, "", body.size);
    assert_ok(write_all(client, body.data, body.size));
    AUTO_CLOSE int stream = init_await_stream(&scene.rig, &init, MESSAGE_END);

    play_frames(&stream,
                (struct step[SCRIPT_MAX_STEPS]){ ACCEPT, command_events[row].message, END });
    AUTO_BUFFER struct buffer reply = { 0 };
    RUN_UNTIL(scene.rig.loop, !receive_available(client, &reply));
    const char *wanted = is_proper ? "{\"event\":{}}" : "\"code\":\"unavailable\"";
    ck_assert_ptr_nonnull(memmem(reply.memory, buffer_size(&reply), wanted, strlen(wanted)));
    if (!is_proper)
        assert_gone(&scene.rig, &init);
}

static void answer_and_offer_reuse(const struct rig *rig, int *client, int stream)
{
    play_frames(&stream, (struct step[SCRIPT_MAX_STEPS]){ BEGIN_CELL, DATA("a"), END_FOR_REUSE });
    assert_reply(client_await_reply(rig, client), 200, "a");
}

TEST(a_stream_serves_again_if_init_offers_and_must_be_silent_in_between)
{
    SCENE(scene);
    struct played_init offender = init_create(&scene.rig);
    struct call_in_flight call = begin_call(&scene.rig, &offender, &cell);
    AUTO_CLOSE int stream = call.stream;
    answer_and_offer_reuse(&scene.rig, &call.client, stream);

    char headers[512];
    snprintf(headers, sizeof headers, "%s" INTERPRETER, offender.headers);
    int client = client_request(&scene.rig, cell.target, headers, cell.body, 0);
    AUTO_BUFFER struct buffer wire = { 0 }, expected = { 0 };
    append_frame(&expected, MESSAGE_EXECUTE, NULL, 0);
    append_frame(&expected, MESSAGE_DATA, cell.body, strlen(cell.body));
    append_frame(&expected, MESSAGE_END, NULL, 0);
    RUN_UNTIL(scene.rig.loop,
              receive_available(stream, &wire) && buffer_size(&wire) >= buffer_size(&expected));
    assert_holds(&wire, buffer_data(&expected), buffer_size(&expected));
    answer_and_offer_reuse(&scene.rig, &client, stream);

    play_frames(&stream, (struct step[SCRIPT_MAX_STEPS]){ ACCEPT });
    assert_gone(&scene.rig, &offender);
}

TEST_ROWS(init_is_told_when_a_caller_leaves, 2)
{
    SCENE(scene);
    struct call_in_flight call = begin_call(&scene.rig, &scene.neighbour, row ? &cell : &tool);
    AUTO_CLOSE int stream = call.stream;
    close_fd(&call.client);

    AUTO_BUFFER struct buffer wire = { 0 }, expected = { 0 };
    append_frame(&expected, MESSAGE_CANCEL, NULL, 0);
    RUN_UNTIL(scene.rig.loop, !receive_available(stream, &wire));
    assert_holds(&wire, buffer_data(&expected), buffer_size(&expected));
}

static const struct step packets_after_ready[] = {
    SAY(MESSAGE_READY),
    REFUSE(EIO),
    PASS_FD(MESSAGE_OPEN_STREAM),
    SAY(12345),
    SAY(HANG_UP),
    SAY_ZEROS(MESSAGE_SPAWN, PACKET_MAX_BYTES),
    SAY(MESSAGE_INCIDENT),
    SAY_ZEROS(MESSAGE_INCIDENT, 2),
    SAY_TEXT(MESSAGE_INCIDENT, "\xFF"),
    { .type = MESSAGE_INCIDENT,
      .payload = (const char *)&(const struct incident_report){ .incident = INCIDENT_COUNT },
      .size = sizeof(struct incident_report) },
};

TEST_TABLE(any_later_packet_but_an_incident_ends_that_sandbox_only, packets_after_ready)
{
    SCENE(scene);
    struct played_init offender = init_create(&scene.rig);
    struct call_in_flight waiting = begin_call(&scene.rig, &offender, &half_upload);
    struct call_in_flight streaming = begin_call(&scene.rig, &offender, &cell);
    play_frames(&streaming.stream, (struct step[SCRIPT_MAX_STEPS]){ BEGIN_CELL, DATA("a") });
    RUN_UNTIL(scene.rig.loop, wait_readable(streaming.client, 0) == 0);

    play_packet(&offender, &packets_after_ready[row]);
    assert_gone(&scene.rig, &offender);
    assert_reply(finish_call(&scene.rig, &waiting), GONE);
    assert_reply(finish_call(&scene.rig, &streaming), CUT, NULL);
}

TEST(a_flood_of_incidents_is_read_a_seconds_worth_at_a_time)
{
    SCENE(scene);
    struct played_init noisy = init_create(&scene.rig);
    const struct instance *instance = sandbox_find(&scene.rig.registry, noisy.id)->instance;
    for (int i = 0; i < INCIDENTS_PER_SECOND_MAX + 5; i++)
        play_packet(&noisy,
                    &(struct step)SAY_ZEROS(MESSAGE_INCIDENT, sizeof(struct incident_report)));

    RUN_UNTIL(scene.rig.loop, !ev_is_active(&instance->control));
    ck_assert_uint_eq(tally.incidents[0], INCIDENTS_PER_SECOND_MAX);
    assert_serves(&scene.rig, &noisy);
    RUN_UNTIL(scene.rig.loop, tally.incidents[0] == INCIDENTS_PER_SECOND_MAX + 5);
    play_packet(&noisy, &(struct step)SAY(HANG_UP));
    assert_gone(&scene.rig, &noisy);
}

static const struct step first_packets[] = {
    PASS_FD(MESSAGE_READY),
    SAY_TEXT(MESSAGE_READY, "x"),
    ACCEPT,
    SAY(MESSAGE_FAILED),
    REFUSE(EKEYREJECTED),
    SAY(HANG_UP),
    SAY_ZEROS(MESSAGE_INCIDENT, sizeof(struct incident_report)),
};

TEST_TABLE(a_bad_first_packet_fails_that_creation_only, first_packets)
{
    SCENE(scene);
    int client = client_request_sandbox(&scene.rig);
    struct played_init offender = init_await_spawn(&scene.rig);
    play_packet(&offender, &first_packets[row]);
    init_await_death(&scene.rig, &offender);
    assert_reply(client_await_reply(&scene.rig, &client), 500, "could not start");
}

static const struct step configure_answers[][SCRIPT_MAX_STEPS] = {
    { DATA("a"), ACCEPT },   { CLAIM(MESSAGE_ACCEPTED, UINT32_MAX) },
    { SAY(MESSAGE_FAILED) }, { REFUSE(EKEYREJECTED) }, /* must not pass for a bad API key */
    { SAY(HANG_UP) },
};

TEST_TABLE(a_bad_answer_to_configure_fails_that_creation_only, configure_answers)
{
    SCENE(scene);
    int client = client_request_sandbox(&scene.rig);
    struct played_init offender = init_await_spawn(&scene.rig);
    play_packet(&offender, &(struct step)SAY(MESSAGE_READY));
    AUTO_CLOSE int stream = init_await_stream(&scene.rig, &offender, MESSAGE_CONFIGURE);
    play_frames(&stream, configure_answers[row]);
    init_await_death(&scene.rig, &offender);
    assert_reply(client_await_reply(&scene.rig, &client), 500, "\"message\"");
}

TEST_TABLE(an_offender_in_the_pool_is_replaced_and_never_handed_out, packets_after_ready)
{
    struct rig rig;
    rig_init(&rig, 1);
    struct played_init first = init_create(&rig), offender = init_await_spawn(&rig);
    play_packet(&offender, &(struct step)SAY(MESSAGE_READY));
    play_packet(&offender, &packets_after_ready[row]);
    init_await_death(&rig, &offender);

    struct played_init replacement = init_await_spawn(&rig);
    int client = client_request_sandbox(&rig);
    init_start(&rig, &replacement, &client);
    assert_serves(&rig, &first);
    assert_serves(&rig, &replacement);
    rig_done(&rig);
    close_fd(&first.control);
    close_fd(&replacement.control);
}
