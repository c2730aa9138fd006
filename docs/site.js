// The search reads a leading hyphen as "without this word", so an option such as --attempts would find nothing.
document.addEventListener(
  "input",
  ({ target }) => {
    if (target.matches("[data-md-component=search-query]")) {
      target.value = target.value.replace(/(^|\s)--+(?=\w)/g, "$1");
    }
  },
  true,
);
