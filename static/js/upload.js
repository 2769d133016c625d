// Sends the upload form with a progress bar, and keeps the chosen file if it is refused.
import { checkSignedIn } from "./signed_in.js";

const form = document.getElementById("upload");
const { file, name } = form.elements;
const [bar, button] = [form.querySelector("progress"), form.querySelector("button")];
const problem = document.getElementById("upload-problem");

function show(words) {
  Object.assign(problem, { textContent: words, hidden: !words });
  bar.hidden = Boolean(words);
  button.disabled = !words;
}

file.addEventListener("change", () => {
  const chosen = file.files[0];
  const tooLarge = chosen?.size > Number(form.dataset.limitBytes);
  file.setCustomValidity(tooLarge ? "This file is larger than the site’s limit." : "");
  if (chosen && !name.value) name.value = chosen.name.replace(/\.(onnx|zip)$/i, "");
});

async function fail(words) {
  show(words);
  await checkSignedIn(form, problem);
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  show("");
  if (!(await checkSignedIn(form, problem))) {
    [bar.hidden, button.disabled] = [true, false];
    return;
  }
  const request = new XMLHttpRequest();
  request.open("POST", form.action);
  request.responseType = "document";
  request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / total);
  request.upload.onload = () => bar.removeAttribute("value");
  request.onerror = () => fail("The connection was lost before the site had the whole file. Try again.");
  request.onload = () => {
    if (request.status === 200) return location.assign(request.responseURL);
    const said = [...(request.response?.querySelectorAll(".field .notice.bad, #refusal") ?? [])].map((p) => p.textContent);
    fail(said.join(" ") || `The upload was not accepted: ${request.status} ${request.statusText}.`);
  };
  request.send(new FormData(form));
});
