/* The input is tried as a client's reference to an image, and as a value of --allow-registry. */
#include "server/config/image_sources.h"
#include "tests/fuzz/fuzz.h"

static bool is_allowed_by(const char *source, const struct image_reference *reference)
{
    AUTO_JSON json_t *sources = NULL;
    struct error err;
    bool is_plain;
    return image_sources_add(&sources, source, &err) == 0 &&
           image_sources_check(sources, reference, &is_plain, &err) == 0;
}

void fuzz_one(struct bytes input)
{
    AUTO_FREE char *text = copy_as_text(input);
    struct image_reference reference, again;
    struct error err;
    REQUIRE(image_reference_parse("registry.test/team/app", &reference, &err) == 0);
    REQUIRE(!is_allowed_by(text, &reference) || streq(text, "*") || strstr(text, "registry.test"));
    if (image_reference_parse(text, &reference, &err) < 0)
        return;

    /* skopeo must find the same registry in it as was checked. */
    REQUIRE(image_reference_parse(reference.text, &again, &err) == 0);
    REQUIRE(streq(again.text, reference.text) && again.host_length == reference.host_length);
    REQUIRE(strcspn(reference.text, "/") == reference.host_length);
    REQUIRE(!strstr(reference.text, "/.") && !strstr(reference.text, "//"));
    REQUIRE(!strpbrk(reference.text, " \t\n?#%\\") &&
            strchr(":@", reference.text[reference.name_length]));
    REQUIRE(is_allowed_by("*", &reference) && !is_allowed_by("none", &reference));
}
